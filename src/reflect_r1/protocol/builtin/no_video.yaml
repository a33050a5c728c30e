# Control: what the question and its options give away by themselves.
extends: direct
variant: no_video
stages:
  answer: {sees_overview: false}
prompts:
  stages:
    answer:
      user: |-
        {question}
        {options}
        You cannot see the video, so give your best guess. When there are options, give the letter of one.
