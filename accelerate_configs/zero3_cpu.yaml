# ZeRO-3 on two CPU processes. Set DS_ACCELERATOR=cpu, and pass --use_cpu true to the script.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_processes: 2
mixed_precision: "no"
deepspeed_config:
  zero_stage: 3
  gradient_accumulation_steps: auto
  gradient_clipping: auto
