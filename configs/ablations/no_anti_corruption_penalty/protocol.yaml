# Table 5: arbitration scores 1 or 0, whatever the earlier stages said.
extends: checkpoint
variant: no_anti_corruption_penalty
stages:
  arbitration: {protects: [], warmup_protects: []}
