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

# Slurm ends the scheduler and the workers when the script ends.
listening="$(mktemp -u)"
dask scheduler --host "$SLURMD_NODENAME" --protocol tls --port 8786 --scheduler-file "$listening" \
    --no-dashboard --dashboard-address 127.0.0.1:0 &
until [[ -e "$listening" ]]; do
    kill -0 $! || { echo "Dask's scheduler did not start: see its messages above." >&2; exit 1; }
    sleep 1
done
srun dask worker "$scheduler" --nthreads 1 --no-dashboard --dashboard-address 127.0.0.1:0 &
prpd-batch run backfill --scheduler "$scheduler"
