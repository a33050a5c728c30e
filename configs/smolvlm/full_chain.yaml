# Name your question file with --dataset_name.
model_name_or_path: runs/smolvlm/warmup
output_dir: runs/smolvlm/full_chain

phase: full_chain
seed: 43  # with the default, it would begin with the questions that warm-up saw
freeze_vision_tower: true
max_steps: 6
num_generations: 4
per_device_train_batch_size: 4
learning_rate: 2.0e-6
activation_checkpointing: false
logging_steps: 1
save_strategy: "no"
