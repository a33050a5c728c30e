extends: ../../paper/warmup.yaml
protocol: configs/ablations/no_anti_corruption_penalty/protocol.yaml
output_dir: runs/ablations/no_anti_corruption_penalty/warmup
