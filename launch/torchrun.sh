#!/usr/bin/env bash
# Usage: launch/torchrun.sh RANKS DATA --out RUN [flags of train]
# Train on this node. RANKS is a number, or gpu for one rank per GPU.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"
(($# >= 2)) || usage
[[ $1 == gpu ]] || require_count RANKS "$1"
find_python

supervise_torchrun --standalone --nproc-per-node "$1" -m -- ptt_dist train "${@:2}"
