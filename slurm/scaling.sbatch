#!/usr/bin/env bash
# Usage: tasks=$(ptt-dist scale [DATA] --out STUDY --ranks 1,2,4 [flags] --range)
#        sbatch --array="$tasks" slurm/scaling.sbatch STUDY
#        ptt-dist scale --out STUDY --collect
# One task for each point of a scaling study. Every task gets the allocation below, which must hold
# the study's largest number of ranks, with --cpus-per-task at least its --threads.
# Fill in the next two lines and remove one # from each. Flags of sbatch override all below.
##SBATCH --account=ACCOUNT
##SBATCH --partition=PARTITION
#SBATCH --job-name=ptt-dist-scale
#SBATCH --array=0
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=2
#SBATCH --mem=7G
#SBATCH --time=00:30:00
#SBATCH --output=ptt-dist-scale-%A_%a.out
#SBATCH --open-mode=append
#SBATCH --requeue
# Neighbours on a node would spoil the timings.
#SBATCH --exclusive
set -euo pipefail

# Slurm runs a copy of this file, so ask it where the original is.
original=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o | sed -n '1s/\.sbatch .*//; 1p')
common=${PTT_DIST_HOME:-$(dirname -- "$original")/..}/slurm/common.sh
[[ -f $common ]] || { echo "Error: no $common. Set PTT_DIST_HOME to the checkout." >&2 && exit 2; }
# shellcheck source=slurm/common.sh
source "$common"

(($# == 1)) || usage
# This process starts the point's ranks with srun, as their number differs from task to task.
exec "$python" -m ptt_dist scale --out="$1" --task="$SLURM_ARRAY_TASK_ID" --srun
