#!/bin/bash
# A backfill on a Dask cluster that lasts as long as the job. Submit it from the site's folder,
# which every node must see, with the DASK_DISTRIBUTED__COMM__TLS__* variables exported.
#SBATCH --job-name=prpd-batch-ingest
#SBATCH --dependency=singleton
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=12:00:00
set -euo pipefail

# An install as a tool exposes prpd-batch alone. Dask and Ray lie beside its real file.
PATH="$(dirname "$(readlink -f "$(command -v prpd-batch)")"):$PATH"

export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=120s
scheduler="tls://${SLURMD_NODENAME}:8786"

dask scheduler --protocol tls --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0 &
srun dask worker "$scheduler" --nthreads 1 --no-dashboard --dashboard-address 127.0.0.1:0 &
sleep 30 # for the scheduler to listen; Slurm ends both when the script ends
prpd-batch run backfill --scheduler "$scheduler"
