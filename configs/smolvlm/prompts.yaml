stages:
  intuition:
    user: |-
      {overview}
      {question}
      {options}
      Think, search the video with seek_video_frames, then answer.
  verification:
    user: |-
      {evidence}
      {question}
      {options}
      Think, then answer from these frames alone, or say "I don't know".
  arbitration:
    user: |-
      You answered {intuition.answer}. A reviewer of your frames answered {verification.answer}. Quote both, search again, then decide.
