# The warm-up of the authors' public code.
model_name_or_path: runs/released/sft
dataset_name: [data/rl_short.jsonl, data/rl_long.jsonl]
dataset_samples: [1000, 8000]
protocol: released  # not the checkpoint's, which has SFT's 60 frames
output_dir: runs/released/warmup

phase: warmup
scale_rewards: none
num_train_epochs: 1
lr_scheduler_type: cosine
learning_rate: 1.0e-6
num_generations: 8
per_device_train_batch_size: 8  # one group on each GPU
max_tree_tokens: 32768
dataloader_num_workers: 4
logging_steps: 1
save_steps: 50
save_total_limit: 2
