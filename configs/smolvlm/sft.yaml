model_name_or_path: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
dataset_name: runs/smolvlm/traces.jsonl
protocol: configs/smolvlm/protocol.yaml
output_dir: runs/smolvlm/sft

freeze_vision_tower: true
max_steps: 60
per_device_train_batch_size: 1
learning_rate: 1.5e-4
lr_scheduler_type: cosine
warmup_steps: 3
activation_checkpointing: false
logging_steps: 5
save_strategy: "no"
