#!/bin/bash
# Training on every GPU of the job, under a Ray cluster that lasts as long as it does. Submit it
# from the site's folder, which every node must see.
#SBATCH --job-name=prpd-batch-train
#SBATCH --dependency=singleton
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=2
#SBATCH --exclusive
#SBATCH --time=02:00:00
set -euo pipefail

# An install as a tool exposes prpd-batch alone. Dask and Ray lie beside its real file.
PATH="$(dirname "$(readlink -f "$(command -v prpd-batch)")"):$PATH"

RAY_AUTH_TOKEN="$(openssl rand -hex 32)"
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_SYMMETRIC_RUN_CLUSTER_WAIT_TIMEOUT=300 # seconds; 30 is short on a shared file system

# symmetric-run starts Ray on every node, waits for all of them, and runs the command on the head.
# It exits with 0 even if Ray never started, so the command leaves word of its success.
trained="$(mktemp -u "$PWD/.trained-XXXXXX")"
trap 'rm -f "$trained"' EXIT
# shellcheck disable=SC2016
srun ray symmetric-run --address "${SLURMD_NODENAME}:6379" --min-nodes "$SLURM_JOB_NUM_NODES" -- \
    sh -c 'prpd-batch train --address auto && touch "$0"' "$trained"
[[ -e "$trained" ]] || { echo "Nothing was trained: see Ray's messages above." >&2; exit 1; }
