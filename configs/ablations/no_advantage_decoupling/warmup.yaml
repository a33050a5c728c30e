extends: ../../paper/warmup.yaml
protocol: configs/ablations/no_advantage_decoupling/protocol.yaml
output_dir: runs/ablations/no_advantage_decoupling/warmup
advantage_scope: global
