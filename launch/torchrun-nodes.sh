#!/usr/bin/env bash
# Usage: launch/torchrun-nodes.sh HOST[:PORT] NODES NODE RANKS DATA --out RUN [flags of train]
# Train on several nodes that share RUN. Start this on each, with NODE from 0 to NODES - 1.
# HOST is the address of node 0. RANKS, per node, is a number, or gpu for one rank per GPU.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"
(($# >= 5)) || usage
host=$1 port=29500 nodes=$2 node=$3 ranks=$4
[[ $host =~ ^([^:]+):([0-9]+)$ ]] && host=${BASH_REMATCH[1]} port=${BASH_REMATCH[2]}
require_count NODES "$nodes"
[[ $node =~ ^(0|[1-9][0-9]*)$ && $node -lt $nodes ]] ||
    refuse "NODE is '$node'. Give this node's number, from 0 to $((nodes - 1))."
[[ $ranks == gpu ]] || require_count RANKS "$ranks"
find_python

supervise_torchrun --master-addr "$host" --master-port "$port" --nnodes "$nodes" \
    --node-rank "$node" --nproc-per-node "$ranks" -m -- ptt_dist train "${@:5}"
