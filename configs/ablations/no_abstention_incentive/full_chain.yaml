extends: ../../paper/full_chain.yaml
model_name_or_path: runs/ablations/no_abstention_incentive/warmup
output_dir: runs/ablations/no_abstention_incentive/full_chain
