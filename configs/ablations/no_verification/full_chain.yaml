extends: ../../paper/full_chain.yaml
model_name_or_path: runs/ablations/no_verification/warmup
output_dir: runs/ablations/no_verification/full_chain
