#!/usr/bin/env bash
# Usage: launch/srun.sh RANKS DATA --out RUN [flags of train]
# Train as a Slurm step, inside salloc or on its own. SRUN may add flags, as in
# SRUN='srun --nodes=2 --gpus-per-node=4'. For batch jobs that requeue, see slurm/.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"
(($# >= 2)) || usage
require_count RANKS "$1"
find_python
read -ra srun <<<"${SRUN:-srun}"
command -v "${srun[0]}" >/dev/null || refuse "There is no ${srun[0]}. Run this on a Slurm cluster."

supervise USR1 "${srun[@]}" --ntasks="$1" "$python" -m ptt_dist train "${@:2}"
