#!/usr/bin/env bash
#SBATCH --job-name=daskfacesr
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=12:00:00
#
# With the project's environment active, from a folder that every node sees:
#   sbatch --ntasks=64 job.sbatch hallucinate small.zarr restored.zarr --model model.zarr
# One worker runs in each task. Submit the same line again to go on after the time limit.
set -euo pipefail
stage=${1:?give the command: ingest, hallucinate or export, then its arguments}
shift

private=$(mktemp -d "$PWD/.daskfacesr-$SLURM_JOB_ID-XXXXXX")
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$private"' EXIT

# Other users share these nodes, so each job gets a key of its own, and Dask admits nobody else.
openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=daskfacesr \
    -keyout "$private/key.pem" -out "$private/cert.pem" 2>/dev/null
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$private/cert.pem
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$private/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$private/key.pem"
done
export DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL=60s

# On several nodes, set INTERFACE (such as ib0) to choose the network.
if [[ -n ${INTERFACE:-} ]]; then
    listen=(--interface "$INTERFACE")
elif ((SLURM_JOB_NUM_NODES == 1)); then
    listen=(--host 127.0.0.1)
else
    listen=()
fi
common=("${listen[@]}" --protocol tls --scheduler-file "$private/scheduler.json")

python -P -m dask scheduler "${common[@]}" --port 0 --dashboard-address 127.0.0.1:0 &
srun --kill-on-bad-exit=0 python -P -m dask worker "${common[@]}" --nthreads 1 \
    --memory-limit "${SLURM_MEM_PER_CPU:-2048}MiB" --no-dashboard --dashboard-address 127.0.0.1:0 &
python -P -m "jobs.$stage" --scheduler-file "$private/scheduler.json" --patience 300 "$@"
