extends: ../../paper/warmup.yaml
protocol: configs/ablations/no_abstention_incentive/protocol.yaml
output_dir: runs/ablations/no_abstention_incentive/warmup
