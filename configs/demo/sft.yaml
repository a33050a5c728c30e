model_name_or_path: runs/demo/untrained
dataset_name: runs/demo/data/traces.jsonl
protocol: configs/demo/protocol.yaml
output_dir: runs/demo/sft
overwrite_output_dir: true

max_steps: 3200
per_device_train_batch_size: 8
learning_rate: 1.5e-3
lr_scheduler_type: cosine
warmup_steps: 30
bf16: false
activation_checkpointing: false
logging_steps: 100
save_strategy: "no"
