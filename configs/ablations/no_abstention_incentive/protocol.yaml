# Table 5: verification scores 1 or 0, and is not told that it may abstain.
extends: checkpoint
variant: no_abstention_incentive
stages:
  verification:
    may_abstain: false
    accuracy: {right: 1, wrong: 0, abstained: 0, unanswered: 0}
prompts:
  stages:
    verification:
      user: |-
        {evidence}

        Question: {question}
        {options}
