# An audit, which sees the frames of both searching stages and has the last word.
extends: checkpoint
stages:
  audit:
    evidence_from: [intuition, arbitration]
    quotes: [arbitration]
    protects: [arbitration]
    beta: 0.005
prompts:
  stages:
    audit:
      user: |-
        {evidence}
        {question}
        {options}
        The answer so far is {arbitration.answer}. Check it against these frames inside <think></think>, then give the final answer inside <answer></answer>.
