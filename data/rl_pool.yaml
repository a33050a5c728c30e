# The questions that the judge sees: enough for rl_30k.yaml if it misses a quarter of each source's.
extends: cot_90k.yaml
size: 120000
seed: 1
