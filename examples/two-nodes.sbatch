#!/bin/bash
# Trains on two nodes of eight GPUs, and goes on after each time limit:
#     sbatch examples/two-nodes.sbatch --recipe paper/lca.ron --out /shared/runs/lca
#SBATCH --job-name=prm
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# The warning must leave time for one update and a checkpoint.
#SBATCH --signal=B:USR1@600

PRM_JOB_TOKEN=$(head -c 24 /dev/urandom | base64)
export PRM_JOB_TOKEN

save_and_requeue() {
    scancel --signal=TERM "$SLURM_JOB_ID"
    wait
    scontrol requeue "$SLURM_JOB_ID"
}
trap save_and_requeue USR1

# In the background, since bash runs a trap only between commands.
srun prm train "$@" --resume &
wait $!
