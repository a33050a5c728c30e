# The adapter, its quantisation and the protocol come with the checkpoint.
model_name_or_path: runs/qlora/sft
dataset_name: data/train.jsonl
output_dir: runs/qlora/warmup
dtype: bfloat16

phase: warmup
num_train_epochs: 1
learning_rate: 1.0e-5
num_generations: 8
per_device_train_batch_size: 8
gradient_accumulation_steps: 4
max_tree_tokens: 16384
dataloader_num_workers: 2
logging_steps: 1
save_steps: 25
save_total_limit: 2
