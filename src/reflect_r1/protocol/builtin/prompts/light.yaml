# A small model copies what it is shown, so it gets a call worth copying and no schema.
# The question stays after the overview, whose prefill the next question reuses.
stages:
  intuition:
    opening: The frames show
    answers_in_words: true
    system: |-
      Think inside <think></think>. Then answer inside <answer></answer>.
    user: |-
      {overview}
      Search first: <tool_call>{"name": "seek_video_frames", "arguments": {"query": "{question}"}}</tool_call>
      Question: {question}
      {options}
  verification:
    opening: The frames show
    answers_in_words: true
    system: |-
      Think inside <think></think>. Then answer from the frames alone inside <answer></answer>, or say "I don't know".
    user: |-
      {evidence}
      Question: {question}
      {options}
  arbitration:
    opening: The frames show
    answers_in_words: true
    user: |-
      You answered {intuition.answer}. A reviewer of your frames answered {verification.answer}. Search again, then decide.
      Question: {question}
      {options}
