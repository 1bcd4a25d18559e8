#!/bin/bash
# Starts Ray on a Slurm job's nodes, and runs one command with a worker for each GPU, or for each
# node if there are no GPUs:
#   sbatch --nodes=2 --gpus-per-node=4 --cpus-per-task=32 deploy/slurm.sh train data=… store=… run=…
#SBATCH --ntasks-per-node=1 --exclusive --mem=0 --requeue
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0  # Or Ray holds the nodes for 30 s after the job.
gpus=${SLURM_GPUS_ON_NODE:-0}
node=(--block --num-cpus="${SLURM_CPUS_PER_TASK:?Give sbatch --cpus-per-task}" --num-gpus="$gpus")
step=(srun --cpus-per-task="$SLURM_CPUS_PER_TASK")

# This script runs on the first node, which becomes the head. Slurm ends Ray with the job.
head=$(hostname --ip-address | cut -d' ' -f1)
"${step[@]}" --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" \
  ray start --head --node-ip-address="$head" --port=6379 --include-dashboard=false "${node[@]}" &
if ((others = SLURM_JOB_NUM_NODES - 1)); then
  "${step[@]}" --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" \
    ray start --address="$head:6379" "${node[@]}" &
fi

cores=$((SLURM_JOB_NUM_NODES * SLURM_CPUS_PER_TASK))
until [[ $(ray status --address="$head:6379" 2>/dev/null) == *"/$cores.0 CPU"* ]]; do
  ((SECONDS < 600)) || { echo "Ray has not started on every node." >&2; exit 1; }
  sleep 2
done
wavescale "$@" workers=$((SLURM_JOB_NUM_NODES * (gpus ? gpus : 1))) address="$head:6379"
