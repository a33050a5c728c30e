# Straight from SFT, with no warm-up, for as many steps as both phases take.
extends: ../../paper/full_chain.yaml
model_name_or_path: runs/paper/sft
protocol: configs/ablations/joint_end_to_end/protocol.yaml
output_dir: runs/ablations/joint_end_to_end/full_chain
num_train_epochs: 2
