# Appendix C: a judge answers from four evenly spaced frames.
extends: checkpoint
replaces: [stages, prompts, overview]
overview: {max_frames: 4, max_frame_tokens: 256}
max_turn_tokens: 512
stages:
  answer: {sees_overview: true, needs_tags: false}
prompts:
  stages:
    answer:
      user: |-
        {overview}
        {question}
        {options}
        Give only the likeliest answer. When there are options, give only its letter.
