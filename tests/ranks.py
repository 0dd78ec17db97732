"""Starts ranks on loopback, each with its own exit status, and compares the runs that they make.

The ranks are forked from a server that has torch loaded, which saves seconds on each.
"""

import atexit
import io
import json
import multiprocessing
import multiprocessing.forkserver
import os
import socket
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np

import ptt_dist

PATIENCE = 240  # Seconds; only a hang should ever reach it.
BINARY = "builtin:family,rows=400,columns=41,alphabet=binary"
PROTEIN = "builtin:family,rows=400,columns=20,alphabet=protein"
# Uneven totals, and a ladder that gains rungs fast.
TINY = {
    "hidden": 6,
    "updates": 34,
    "chains": 131,
    "batch": 53,
    "lr": 0.5,
    "step_cap": 0.6,
    "decay": 0.1,
    "shrink": 0,
    "target_acceptance": 0.49,
    "reservoir": 2048,
    "log_every": 5,
    "audit": "off",
    "threads": 1,
    "device": "cpu",
}
SHARDED = {"reservoir": 10240}  # A whole shard and part of one, at twice the cost.
REWINDING = {"lr": 0.9, "step_cap": 0, "updates": 24, "chains": 67, "max_rewinds": 20}


@cache
def _server():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["warm_start"])
    path = os.pathsep.join([str(Path(__file__).parent), *filter(None, sys.path)])
    with mock.patch.dict(os.environ, PYTHONPATH=path, OMP_NUM_THREADS="1"):
        multiprocessing.forkserver.ensure_running()
    return context


def rank_environments(size):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {
        "WORLD_SIZE": str(size),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
    }
    return [{**shared, "RANK": str(rank)} for rank in range(size)]


def _be_rank(environment, output, task, faults):
    os.environ.update(environment)
    if hasattr(os, "SCHED_BATCH"):  # With few cores, gloo's thread would spin on what it preempts.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    with output.open("w") as stream:
        os.dup2(stream.fileno(), 1)
        os.dup2(stream.fileno(), 2)
    for fault in faults:
        fault()
    try:
        result = task()
        output.with_suffix(".json").write_text(json.dumps(result))
    finally:
        atexit._run_exitfuncs()  # A forked process would skip them, and hide a hang in one.


@dataclass
class Outcome:
    statuses: list  # Negative for the signal that killed a rank.
    outputs: list
    results: list

    @property
    def text(self):
        return "".join(self.outputs)

    def expect(self, *statuses):
        """Each rank's status, or one for all. A traceback is never expected."""
        wanted = list(statuses) if len(statuses) > 1 else list(statuses) * len(self.statuses)
        assert self.statuses == wanted, f"{self.statuses}\n{self.text}"
        assert "Traceback" not in self.text, self.text
        return self

    def error(self):
        """The one error message of the whole job."""
        (line,) = [line for line in self.text.splitlines() if line.startswith("Error: ")]
        return line


class Ranks:
    """`task()` on `size` ranks. `faults` maps a rank to what it calls first; see faults.py."""

    def __init__(self, size, task, faults=None):
        self._scratch = tempfile.TemporaryDirectory()
        self._outputs = [Path(self._scratch.name, f"{rank}.txt") for rank in range(size)]
        self.processes = []
        for rank, environment in enumerate(rank_environments(size)):
            self._outputs[rank].touch()
            arguments = environment, self._outputs[rank], task, (faults or {}).get(rank, ())
            self.processes.append(_server().Process(target=_be_rank, args=arguments))
            self.processes[-1].start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.join()
        self._scratch.cleanup()

    def wait(self, *ranks):
        """Until `ranks`, or all, have ended. One that has not has the status None."""
        deadline = time.monotonic() + PATIENCE
        for rank in ranks or range(len(self.processes)):
            self.processes[rank].join(max(0, deadline - time.monotonic()))
        results = (path.with_suffix(".json") for path in self._outputs)
        return Outcome(
            [process.exitcode for process in self.processes],
            [path.read_text() for path in self._outputs],
            [json.loads(path.read_text()) if path.exists() else None for path in results],
        )


def launch(size, task, faults=None):
    with Ranks(size, task, faults) as ranks:
        return ranks.wait()


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the awaited moment never came"
        time.sleep(0.02)


def _main(arguments):
    from ptt_dist.cli.main import main

    sys.argv = ["ptt-dist", *arguments]
    main()


def command(*arguments):
    """The task of running the command line."""
    return partial(_main, [str(argument) for argument in arguments])


def train_arguments(out, data=BINARY, **changes):
    settings = (f"--set={key}={value}" for key, value in (TINY | changes).items())
    return ["train", str(data), "--out", str(out), *settings]


def train_command(out, data=BINARY, **changes):
    return command(*train_arguments(out, data, **changes))


def train(out, data=BINARY, **changes):
    """In this process."""
    return ptt_dist.train(data, out, **(TINY | changes))


def result_of(path):
    """All that a run must reproduce, bit for bit: both exported models, log Z and the metrics."""
    run = ptt_dist.Run(path)
    evaluation, result = run.evaluate(ladder="saved"), {}
    for best in (False, True)[: 1 + (evaluation.log_z is not None)]:
        with tempfile.TemporaryDirectory() as scratch:
            run.export(Path(scratch, "model.npz"), best=best)
            arrays = np.load(io.BytesIO(Path(scratch, "model.npz").read_bytes()))
        result |= {f"{'best ' * best}{name}": arrays[name].tobytes() for name in arrays}
    metrics = [{**line, "seconds": None} for line in run.metrics()]
    return {**result, "evaluation": evaluation, "metrics": metrics}


_expected = cache(result_of)


def differences(path, other):
    """`other` is read only once, so it must not change."""
    one, two = result_of(path), _expected(other)
    return [name for name in one | two if one.get(name) != two.get(name)]


def events(path, kind):
    return [line for line in ptt_dist.Run(path).metrics() if line["event"] == kind]


def status(path):
    return json.loads((path / "status.json").read_text())


def saved_update(path):
    return ptt_dist.Run(path).evaluate().updates


def contents(path):
    """Every file's bytes, apart from the lock, which names the last job to hold it."""
    files = (file for file in path.rglob("*") if file.is_file() and file.name != "ptt-dist.lock")
    return {str(file.relative_to(path)): file.read_bytes() for file in files}


def members(path, group):
    return sorted(entry for entry in (path / group).iterdir() if entry.name != "zarr.json")


def assert_tidy(path):
    """One checkpoint, one reservoir, the ladder's rungs, and no drafts."""
    assert not list(path.rglob("*.partial"))
    assert len(members(path, "checkpoints")) == 1
    assert [entry.name for entry in members(path, "reservoirs")] == [
        members(path, "rungs")[-1].name
    ]
    assert len(members(path, "rungs")) == len(events(path, "rung")) + 1


@cache
def _reference(data, changes):
    scratch = tempfile.TemporaryDirectory()
    atexit.register(scratch.cleanup)
    return train(Path(scratch.name, "run"), data, **dict(changes)).path


def reference(data=BINARY, **changes):
    """The uninterrupted run on one process, made once. Do not change it."""
    return _reference(data, tuple(sorted(changes.items())))
