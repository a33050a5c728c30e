# ZeRO-3 on two machines with 8 GPUs each, which share the output folder. Launch it on every machine, adding
# --machine_rank N --main_process_ip ADDRESS_OF_MACHINE_0, or let slurm.sh do so.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 2
num_processes: 16  # on all machines together
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: bf16
deepspeed_config:
  deepspeed_multinode_launcher: standard
  zero_stage: 3
  gradient_accumulation_steps: auto
  gradient_clipping: auto
