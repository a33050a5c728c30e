extends: ../../paper/full_chain.yaml
model_name_or_path: runs/ablations/no_anti_corruption_penalty/warmup
output_dir: runs/ablations/no_anti_corruption_penalty/full_chain
