#!/usr/bin/env bash
# Usage: sbatch slurm/multi-node.sbatch DATA --out RUN [flags of train]
# One rank per GPU on several nodes, which must all see RUN. It saves and requeues before the time
# limit and on pre-emption.
# Fill in the next two lines and remove one # from each. Flags of sbatch override all below.
##SBATCH --account=ACCOUNT
##SBATCH --partition=PARTITION
#SBATCH --job-name=ptt-dist
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=2
#SBATCH --mem=7G
#SBATCH --time=04:00:00
#SBATCH --output=ptt-dist-%j.out
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@300
set -euo pipefail

# Slurm runs a copy of this file, so ask it where the original is.
original=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o | sed -n '1s/\.sbatch .*//; 1p')
common=${PTT_DIST_HOME:-$(dirname -- "$original")/..}/slurm/common.sh
[[ -f $common ]] || { echo "Error: no $common. Set PTT_DIST_HOME to the checkout." >&2 && exit 2; }
# shellcheck source=slurm/common.sh
source "$common"

run_or_requeue train "$@"
