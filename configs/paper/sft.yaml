# Appendix D. Launch with accelerate_configs/zero3.yaml; docs/reproduce.md has every command.
model_name_or_path: Qwen/Qwen2.5-VL-7B-Instruct
dataset_name: data/traces.jsonl
protocol: paper
output_dir: runs/paper/sft

num_train_epochs: 1
lr_scheduler_type: cosine
learning_rate: 1.0e-6
per_device_train_batch_size: 1
gradient_accumulation_steps: 4  # 32 questions on 8 GPUs; the paper gives no batch size
max_tree_tokens: 32768
dataloader_num_workers: 4
logging_steps: 1
save_steps: 200
save_total_limit: 2
