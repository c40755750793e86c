#!/usr/bin/env bash
# One spec on an allocation:  sbatch deploy/slurm.sbatch SPEC [options of jsvc submit]
# `jsvc` must be on the PATH, and the nodes must share the home folder, which has the token.
# If the time runs out, the same command resumes.
#SBATCH --job-name=jsvc
#SBATCH --nodes=4
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=8
#SBATCH --ntasks-per-node=1
#SBATCH --mem=128G
#SBATCH --time=12:00:00
set -euo pipefail

# So that `jsvc down` ends this allocation's processes, and no other's on the same host.
export JSVC_HOME="${TMPDIR:-/tmp}/jsvc-slurm-$SLURM_JOB_ID"
trap 'jsvc down' EXIT
others=$((SLURM_JOB_NUM_NODES - 1))

listen=127.0.0.1
if ((others > 0)); then
    # Another node looks this one up. Here its own name is often 127.0.1.1, and Slurm's name for it may be no host's.
    name=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
    found=$(srun --nodes=1 --ntasks=1 --exclude="$SLURMD_NODENAME" getent ahostsv4 "$name") || true
    listen=${found%%[[:space:]]*}
    if [[ -z $listen || $listen == 127.* ]]; then
        echo "The other nodes find no address for '$name'. Set 'listen' in this script to the first node's." >&2
        exit 1
    fi
fi
address=$(jsvc up --listen "$listen" --port 0 --cores "$SLURM_CPUS_PER_TASK")

if ((others > 0)); then
    # Slurm ends what a step leaves behind, so each step stays until the allocation ends. Nodes get work as they join.
    # shellcheck disable=SC2016
    srun --nodes="$others" --ntasks="$others" --cpus-per-task="$SLURM_CPUS_PER_TASK" --exclude="$SLURMD_NODENAME" \
        bash -c 'jsvc up --join "$0" --cores "$SLURM_CPUS_PER_TASK" && sleep infinity' "$address" &
fi

jsvc submit --address "$address" "$@"
