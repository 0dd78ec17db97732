#!/usr/bin/env bash
# Usage: sbatch --array="$(ptt-dist grid GRID --range)" slurm/array.sbatch GRID --out FOLDER [flags]
# One task, and one run in FOLDER, for each point of a grid file such as configs/grid.toml.
# With the word `experiment` before GRID, each task is also measured; see configs/paper/.
# Each saves and requeues before the time limit and on pre-emption.
# Fill in the next two lines and remove one # from each. Flags of sbatch override all below.
##SBATCH --account=ACCOUNT
##SBATCH --partition=PARTITION
#SBATCH --job-name=ptt-dist
#SBATCH --array=0-3
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --mem=7G
#SBATCH --time=04:00:00
#SBATCH --output=ptt-dist-%A_%a.out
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

command=train-task
if [[ ${1:-} == experiment ]]; then command=$1 && shift; fi
run_or_requeue "$command" --task "$SLURM_ARRAY_TASK_ID" "$@"
