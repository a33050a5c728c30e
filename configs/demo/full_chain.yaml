model_name_or_path: runs/demo/warmup
dataset_name: runs/demo/data/rl.jsonl
output_dir: runs/demo/full_chain
overwrite_output_dir: true

phase: full_chain
seed: 43  # with the default, it would repeat the questions of warm-up
max_steps: 60
num_generations: 8
per_device_train_batch_size: 32
learning_rate: 1.0e-4
bf16: false
activation_checkpointing: false
logging_steps: 10
save_strategy: "no"
