# ZeRO-3 on one machine with 8 GPUs, with the optimizer and idle weights in host memory.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_processes: 8
mixed_precision: bf16
deepspeed_config:
  zero_stage: 3
  offload_optimizer_device: cpu
  offload_param_device: cpu
  gradient_accumulation_steps: auto
  gradient_clipping: auto
