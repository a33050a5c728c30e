# The layout and rewards of the authors' public code. Train it with `scale_rewards: none`, as they do.
extends: paper
prompts: prompts/released.yaml
stages:
  intuition:
    max_turns: 4
    warmup: format_only
  verification:
    accuracy: {unanswered: 0}
    warmup: format_only
  arbitration:
    continues: null
    sees_overview: true
    evidence_from: [intuition]
    max_turns: 4
    warmup_protects: [intuition]
