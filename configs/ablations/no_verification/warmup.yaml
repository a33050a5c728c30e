extends: ../../paper/warmup.yaml
protocol: configs/ablations/no_verification/protocol.yaml
output_dir: runs/ablations/no_verification/warmup
