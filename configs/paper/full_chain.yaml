# The paper's Stage II, on all 30,000 questions. The protocol comes with the checkpoint.
model_name_or_path: runs/paper/warmup
dataset_name: [data/rl_short.jsonl, data/rl_long.jsonl]
output_dir: runs/paper/full_chain

phase: full_chain
scale_rewards: group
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
