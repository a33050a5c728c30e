# Qwen2.5-VL-3B in 4 bits, sized for one GPU of 24 GB. Launch with accelerate_configs/single_gpu.yaml.
model_name_or_path: Qwen/Qwen2.5-VL-3B-Instruct
dataset_name: data/traces.jsonl
protocol: configs/qlora/protocol.yaml
output_dir: runs/qlora/sft

use_peft: true
lora_r: 16
lora_alpha: 32
load_in_4bit: true
dtype: bfloat16

num_train_epochs: 1
learning_rate: 1.0e-4
per_device_train_batch_size: 1
gradient_accumulation_steps: 16
max_tree_tokens: 16384
dataloader_num_workers: 2
logging_steps: 1
save_steps: 100
save_total_limit: 2
