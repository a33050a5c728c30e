# Gently, to keep what the model already sees.
extends: ../smolvlm/sft.yaml
max_steps: 120
learning_rate: 6.0e-5
warmup_steps: 10
save_strategy: steps
save_steps: 40
save_total_limit: 1
