extends: ../../paper/full_chain.yaml
model_name_or_path: runs/ablations/no_advantage_decoupling/warmup
output_dir: runs/ablations/no_advantage_decoupling/full_chain
advantage_scope: global
