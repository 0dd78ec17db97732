#!/usr/bin/env bash
# Usage: launch/mpiexec.sh RANKS DATA --out RUN [flags of train]
# Train under MPI, which needs mpi4py. MPIEXEC may name the launcher and its flags, as in
# MPIEXEC='mpiexec -f hosts.txt'.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"
(($# >= 2)) || usage
require_count RANKS "$1"
find_python
PATH=$(dirname -- "$python"):$PATH # An MPI installed beside mpi4py is the one that it loads.
read -ra mpiexec <<<"${MPIEXEC:-mpiexec}"
command -v "${mpiexec[0]}" >/dev/null ||
    refuse "There is no ${mpiexec[0]}. Load your MPI module, or run: pip install mpi4py mpich"

supervise USR1 "${mpiexec[@]}" -n "$1" "$python" -m ptt_dist train "${@:2}"
