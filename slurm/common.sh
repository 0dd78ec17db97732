# shellcheck shell=bash
# What the batch templates share. Source it.

# shellcheck source=launch/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/../launch/common.sh"
find_python

# One task of an array has the whole array's number as its SLURM_JOB_ID.
job=$SLURM_JOB_ID
[[ -z ${SLURM_ARRAY_JOB_ID:-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

# A job that Slurm is ending is not ours to requeue: it was cancelled, or Slurm requeues it itself.
_still_running() {
    [[ $caught != TERM && $(squeue --noheader --jobs="$job" --format=%T) == RUNNING ]]
}

# run_or_requeue ARGUMENTS...: run ptt-dist on the job's tasks, and requeue if it stopped early.
run_or_requeue() {
    local status=0 limit=${PTT_DIST_MAX_REQUEUES:-100}
    # Some versions of srun do not inherit --cpus-per-task.
    supervise USR1 srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "$python" -m ptt_dist "$@" ||
        status=$?
    # A warning that comes while the tasks are starting kills them, before they change anything.
    [[ $caught == USR1 && $status == $((128 + $(kill -l USR1))) ]] && status=75
    if ((status == 75)) && _still_running; then
        if ((${SLURM_RESTART_COUNT:-0} < limit)); then
            echo "Requeueing job $job." >&2
            scontrol requeue "$job" || echo "Slurm refused. Submit the same command again." >&2
        else
            echo "Job $job was requeued $limit times. Submit it again, with a longer --time." >&2
        fi
    fi
    return "$status"
}
