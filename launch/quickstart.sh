#!/usr/bin/env bash
# Usage: launch/quickstart.sh [DATA] [flags of train]
# Install ptt-dist into the checkout's .venv, unless it is there, and train on DATA or on the
# built-in family. The run goes to runs/NAME unless --out says otherwise, and its report to
# report.html in that folder.
# PYTHON names the Python, 3.11 or later, that makes the environment.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"
[[ ${1:-} != -h && ${1:-} != --help ]] || usage
venv=$checkout/.venv

data=builtin:family
if [[ $# -gt 0 && $1 != -* ]]; then
    data=$1
    shift
fi
if [[ $data == builtin:* ]]; then
    name=${data#builtin:} && name=${name//[^[:alnum:]]/-}
else
    file=$data
    [[ -e $file ]] || file=${data%:*} # FILE:NAME is one array of a file.
    [[ -e $file ]] || refuse "There is no file $data. Check the path, or name none for a demo."
    name=$(basename -- "$file")
    case $name in *.gz | *.bgz | *.bz2 | *.xz | *.zip) name=${name%.*} ;; esac
    name=${name%.*} && name=${name:-data}
fi

if [[ ! -x $venv/bin/ptt-dist ]]; then # pip installs it last, so a broken install is resumed.
    python=${PYTHON:-python3}
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
        refuse "$python is missing or older than 3.11. Name another, as in PYTHON=python3.12 $0"
    echo "Installing ptt-dist into $venv." >&2
    "$venv/bin/python" -m pip --version &>/dev/null || "$python" -m venv "$venv" >&2
    (cd "$checkout" && "$venv/bin/python" -m pip install --quiet -c constraints.txt -e . >&2)
fi

if [[ " $* " != *" --out"[\ =]* ]]; then
    echo "The run goes to runs/$name." >&2
    set -- --out "runs/$name" "$@"
fi

run='' results=1 resources=() previous=''
for word in "$@"; do
    case $previous in
        --out) run=$word ;;
        --device | --threads) resources+=("$previous=$word") ;;
    esac
    case $word in
        --out=*) run=${word#--out=} ;;
        --device=* | --threads=*) resources+=("$word") ;;
        --json) results=2 ;; # Standard output is then train's one object.
        -h | --help) exec "$venv/bin/ptt-dist" train --help ;;
    esac
    previous=$word
done

trained=0 reported=0
supervise TERM "$venv/bin/ptt-dist" train "$data" "$@" || trained=$?
((trained == 0 || trained == 3)) || exit "$trained" # An unreliable run needs its report most.
supervise TERM "$venv/bin/ptt-dist" report --out "$run/report.html" --force \
    ${resources[@]+"${resources[@]}"} -- "$run" >&"$results" || reported=$?
exit $((trained ? trained : reported))
