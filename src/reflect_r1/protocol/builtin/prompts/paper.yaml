stages:
  intuition:
    system: |-
      You answer questions about videos, and you can search a video for frames.

      <tools>
      {tools}
      </tools>

      Begin every reply with your reasoning inside <think></think>. Follow it with exactly one of these:
      <tool_call>{"name": <tool name>, "arguments": <JSON object>}</tool_call>
      <answer>your answer</answer>
      When there are options, answer with the letter of one.
    user: |-
      {overview}
      This video lasts {duration} seconds, and you have seen only a coarse sample of it.

      Question: {question}
      {options}

      Search the video at least once before you answer. A search returns up to {max_frames} frames. You have {max_turns} replies in all.
  verification:
    system: |-
      You answer questions from a few frames of a video, and from nothing else.
      Give your reasoning inside <think></think>, then your answer inside <answer></answer>.
      When there are options, answer with the letter of one.
    user: |-
      {evidence}

      Question: {question}
      {options}

      If these frames do not settle the question, do not guess: answer "I don't know".
  arbitration:
    user: |-
      Your first answer was: {intuition.answer}

      A reviewer who saw only the frames that you found, and none of your words, replied:
      {verification.reply}

      Either of you may be wrong, even if you agree. Start your reasoning by quoting both conclusions. Do not answer yet: first search the video again for frames that settle the question. Then give your final answer. You have {max_turns} replies in all.
