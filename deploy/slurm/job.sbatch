#!/usr/bin/env bash
#SBATCH --job-name=daskfacesr
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=1
#SBATCH --time=12:00:00
#
# With the project's environment active, from a folder that every node sees:
#   sbatch --ntasks=64 --mem-per-cpu=2G job.sbatch restore pictures/ restored/
# Memory is not set above, because sbatch refuses --mem beside a script's --mem-per-cpu.
# One worker runs in each task. Submit the same line again to go on after the time limit.
set -euo pipefail
stage=${1:?give the command, such as restore or hallucinate, then its arguments}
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

# As in deploy/dask.yaml, which Slurm's copy of this script cannot find.
export MALLOC_TRIM_THRESHOLD_=134217728 MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_ARENA_MAX=1
export DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL=60s
for limit in TARGET SPILL PAUSE; do
    export "DASK_DISTRIBUTED__WORKER__MEMORY__$limit=False"
done
export DASK_DISTRIBUTED__WORKER__PROFILE__INTERVAL=250ms
export DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL=500ms
export DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL=2s
export ORT_DISABLE_TELEMETRY=1
export DASK_LOGGING__DISTRIBUTED=${DASK_LOGGING__DISTRIBUTED:-warning}  # or it buries the progress

# A task's memory, from --mem-per-cpu or --mem. A tenth is left for the nanny that enforces it.
if ((${SLURM_MEM_PER_CPU:-0})); then
    memory=$((SLURM_MEM_PER_CPU * ${SLURM_CPUS_PER_TASK:-1} * 9 / 10))MiB
elif ((${SLURM_MEM_PER_NODE:-0})); then
    # The counts are listed like 16(x3),2, and the fullest node has the least for each task.
    tasks=$(tr , '\n' <<<"$SLURM_TASKS_PER_NODE" | cut -d '(' -f 1 | sort -n | tail -n 1)
    memory=$((SLURM_MEM_PER_NODE * 9 / 10 / tasks))MiB
else
    memory=auto  # Slurm has set no limit
fi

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
    --memory-limit "$memory" --no-dashboard --dashboard-address 127.0.0.1:0 &
python -P -m "jobs.$stage" --scheduler-file "$private/scheduler.json" --patience 300 "$@"
