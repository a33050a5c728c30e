stages:
  intuition:
    answers_in_words: true
    user: |-
      {overview}
      {question}
      {options}
      Think, search the video with seek_video_frames, then answer.
  verification:
    answers_in_words: true
    user: |-
      {evidence}
      {question}
      {options}
      Think, then answer from these frames alone, or say "I don't know".
  arbitration:
    answers_in_words: true
    user: |-
      You answered {intuition.answer}. A reviewer of your frames answered {verification.answer}. Quote both, search again, then decide.
