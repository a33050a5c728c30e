# The SFT of the authors' public code. Launch with accelerate_configs/zero3.yaml.
model_name_or_path: Qwen/Qwen2.5-VL-7B-Instruct
dataset_name: data/reflect_r1/data/reflect_r1_cot_90k.jsonl
protocol: configs/released/sft_protocol.yaml
output_dir: runs/released/sft

num_train_epochs: 4
lr_scheduler_type: linear
learning_rate: 1.0e-6
per_device_train_batch_size: 1
gradient_accumulation_steps: 4  # 32 rows on 8 GPUs
max_length: 24000
max_grad_norm: 5
max_tree_tokens: 32768
dataloader_num_workers: 4
logging_steps: 1
save_steps: 200
save_total_limit: 2
