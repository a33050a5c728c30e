# The authors' layout in our words. To run their checkpoint, copy this file and put in their wording.
stages:
  intuition:
    system: |-
      You answer questions about videos, and you can search a video for frames.

      <tools>
      {tools}
      </tools>

      Reason inside <think></think>. Then either call a tool, as <tool_call>{"name": <tool name>, "arguments": <JSON object>}</tool_call>, or answer inside <answer></answer>.
    user: |-
      {overview}
      Question: {question}
      {options}
      The video lasts {duration} seconds. Search it at least once, then answer with the letter of an option.
  verification:
    system: |-
      You answer questions from a few frames of a video. Reason inside <think></think>, then answer inside <answer></answer>.
    user: |-
      {evidence}
      These frames are from {evidence_times}.
      Question: {question}
      {options}
      Answer with the letter of an option, or with "I don't know" if the frames do not settle it.
  arbitration:
    system: |-
      You judge between two analyses of a video, and you can search the video for frames.

      <tools>
      {tools}
      </tools>

      Reason inside <think></think>. Then either call a tool, as <tool_call>{"name": <tool name>, "arguments": <JSON object>}</tool_call>, or answer inside <answer></answer>.
    user: |-
      The whole video, which lasts {duration} seconds:
      {overview}
      The frames that S1 found:
      {evidence}
      Question: {question}
      {options}

      S1 saw the whole video and wrote:
      {intuition.reply}

      S2 saw only those frames and wrote:
      {verification.reply}

      Quote the conclusions of S1 and S2. Search at least once, then answer with the letter of an option.
