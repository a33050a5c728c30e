# A whole model on each of 8 GPUs: for LoRA, QLoRA, evaluation and indexing.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 8
mixed_precision: bf16
