#!/usr/bin/env bash
#SBATCH --job-name=embedgeom
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=0
#SBATCH --time=04:00:00
#
# Run a study on every GPU of a job. From a folder that all the nodes share:
#     sbatch deploy/slurm.sh study.toml [further options of `embedgeom run`]
# Set EMBEDGEOM_DEPLOY if this folder is not ./deploy.
set -euo pipefail

: "${1:?usage: sbatch slurm.sh STUDY.toml [OPTION...]}"
deploy=${EMBEDGEOM_DEPLOY:-$PWD/deploy}
port=${EMBEDGEOM_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
scheduler=tls://$SLURMD_NODENAME:$port

private=$(mktemp -d "$PWD/.embedgeom-XXXXXX")
started=()
clean_up() {
    for process in "${started[@]}"; do
        kill "$process" 2>/dev/null || true
        wait "$process" || true
    done
    rm -rf -- "$private"
}
trap clean_up EXIT

"$deploy/make-certs.sh" "$private/certs" 30
with_tls=("$deploy/with-tls.sh" "$private/certs")
no_dashboard=(--no-dashboard --dashboard-address 127.0.0.1:0)
# Python can take minutes to start from a busy shared file system.
export DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=300s

"${with_tls[@]}" dask scheduler --protocol tls --host "$SLURMD_NODENAME" --port "$port" \
    "${no_dashboard[@]}" &
started=($!)
srun --cpus-per-task "$SLURM_CPUS_PER_TASK" "${with_tls[@]}" \
    dask cuda worker "$scheduler" --protocol tls --nthreads 4 "${no_dashboard[@]}" &
started=($! "${started[@]}")

on_cluster=(--scheduler "$scheduler" --device gpu)
"${with_tls[@]}" embedgeom doctor "${on_cluster[@]}" \
    --wait-for $((SLURM_JOB_NUM_NODES * SLURM_GPUS_ON_NODE))
"${with_tls[@]}" embedgeom run "${on_cluster[@]}" "$@"
