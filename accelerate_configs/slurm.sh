#!/bin/bash
#SBATCH --job-name=reflect-r1
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --open-mode=append

# From the root of the repository, with its environment active:
#   sbatch accelerate_configs/slurm.sh train_sdgrpo.py --config configs/paper/full_chain.yaml --resume_from_checkpoint
# With that last flag, a job that is requeued or submitted again goes on from its newest whole checkpoint.
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
gpus_per_node="${SLURM_GPUS_PER_NODE##*:}"  # it may begin with a type, as in h100:8

# The single quotes leave SLURM_NODEID for each node to fill in.
srun --kill-on-bad-exit bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' launch \
    --config_file accelerate_configs/multi_node.yaml \
    --num_machines "${#nodes[@]}" \
    --num_processes "$((${#nodes[@]} * gpus_per_node))" \
    --main_process_ip "${nodes[0]}" \
    --main_process_port "$((20000 + SLURM_JOB_ID % 10000))" \
    "$@"
