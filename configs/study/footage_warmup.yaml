extends: ../smolvlm/warmup.yaml
max_steps: 24
learning_rate: 5.0e-6
save_strategy: steps
save_steps: 12
save_total_limit: 1
