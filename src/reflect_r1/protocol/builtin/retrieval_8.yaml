# Baseline of Table 2: one search with the question as its query, then an answer from those 8 frames.
extends: direct
variant: retrieval_8
search: {max_frames: 8}
stages:
  answer: {sees_overview: false, retrieves: seek_video_frames}
prompts:
  stages:
    answer:
      user: |-
        {evidence}
        {question}
        {options}
        Answer from these frames alone. When there are options, give the letter of one.
