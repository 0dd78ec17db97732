# shellcheck shell=bash
# What the scripts in launch/ and slurm/ share. Source it.

checkout=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)

refuse() {
    echo "Error: $*" >&2
    exit 2
}

# The comment at the top of a script is its help.
usage() {
    sed -n '1d; /^#/!q; s/^# \{0,1\}//p' "$0" >&2
    exit 2
}

require_count() {
    [[ $2 =~ ^[1-9][0-9]*$ ]] || refuse "$1 is '$2'. Give a whole number, at least 1."
}

# Set `python` to the first that has ptt-dist: $PYTHON, the one on the PATH, the checkout's .venv.
find_python() {
    local has='import importlib.metadata as m; m.version("ptt-dist"), m.version("torch")'
    for python in ${PYTHON:+"$PYTHON"} python python3 "$checkout/.venv/bin/python"; do
        if "$python" -c "$has" 2>/dev/null; then
            python=$(command -v -- "$python")
            return
        fi
    done
    refuse "No Python here has ptt-dist. Activate its environment, set PYTHON, or run" \
        "$checkout/launch/quickstart.sh once."
}

# supervise SIGNAL LAUNCHER...: run a launcher, and return the exit status of its ranks.
# Any request to stop reaches it once, as SIGNAL: the one that it passes on without killing.
# `caught` then names the last signal that this shell received.
supervise() {
    local forward=$1 receipt child='' forwarded='' status=0 reported name
    shift
    # RUN/status.json cannot tell of a job that was refused, and may be another job's.
    receipt=$(mktemp) || return
    caught=''
    for name in INT TERM HUP USR1; do
        # shellcheck disable=SC2064
        trap "caught=$name; _pass_on" "$name"
    done
    # If this shell is killed, the job stops too and does not keep the run folder locked.
    if setpriv --pdeathsig "$forward" true 2>/dev/null; then
        set -- setpriv --pdeathsig "$forward" -- "$@"
    fi
    set -m # In a process group of its own, the launcher does not see Ctrl-C itself.
    PTT_DIST_STATUS_FILE=$receipt "$@" </dev/null &
    child=$!
    set +m
    _pass_on
    while kill -0 "$child" 2>/dev/null; do wait "$child" || true; done # A signal ends a wait.
    wait "$child" || status=$?
    reported=$(grep -m 1 -vx 0 "$receipt") || true
    rm -f -- "$receipt"
    return "${reported:-$status}"
}

_pass_on() {
    if [[ -n $caught && -n $child && -z $forwarded ]]; then
        forwarded=yes
        kill -s "$forward" "$child" 2>/dev/null || true
    fi
}

# supervise_torchrun ARGUMENTS...: torchrun dies of SIGUSR1, but passes SIGTERM on.
supervise_torchrun() {
    # By default the workers are killed 30 s after a signal, which a large save may outlast.
    export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-600}
    supervise TERM "$python" -m torch.distributed.run "$@"
}
