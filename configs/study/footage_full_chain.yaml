extends: ../smolvlm/full_chain.yaml
max_steps: 48
learning_rate: 5.0e-6
save_strategy: steps
save_steps: 12
save_total_limit: 1
