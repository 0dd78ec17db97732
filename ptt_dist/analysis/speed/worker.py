"""One trial in fresh processes, so that its memory is its own and it can have several ranks.

`measure` starts the ranks; each runs this module, with the job's folder as its argument.
"""

import json
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ptt_dist.analysis.speed.clock import processor_name
from ptt_dist.analysis.speed.trial import Trial, Window, run_trial, using_threads
from ptt_dist.data.read import load_table
from ptt_dist.data.table import Table
from ptt_dist.errors import PttError, Stopped
from ptt_dist.kernels.choice import choose_kernels
from ptt_dist.parallel.connect import choose_device, connect
from ptt_dist.parallel.launcher import detect_launch
from ptt_dist.parallel.layout import parse_layout
from ptt_dist.parallel.stop import StopRequest
from ptt_dist.sampling.team import Team
from ptt_dist.storage.files import replace_json, writing
from ptt_dist.training.dataset import model_shape
from ptt_dist.training.memory import require_memory
from ptt_dist.training.settings import Resources, Settings

_FAILED = "Failed: "


@dataclass(frozen=True)
class Job:
    data: str
    settings: Settings  # Completed.
    resources: Resources  # With a layout and a number of threads.
    window: Window
    columns: int | None = None  # Use only so many, from the first.

    @property
    def ranks(self) -> int:
        return parse_layout(self.resources.layout or "1x1").size


@dataclass(frozen=True)
class Measurement:
    trial: Trial
    processor: str
    device: str
    nodes: int
    oversubscribed: bool  # Some node ran more threads than it had cores.

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Measurement":
        return cls(**{**values, "trial": Trial.from_json(values["trial"])})


def loopback_ranks(ranks: int) -> list[dict[str, str]]:
    """The variables that make each of so many local processes a rank."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    shared |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    shared["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
    return [{**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]


def _srun(ranks: int, threads: int) -> list[str]:
    """Fill the allocation's nodes one after another, as a job of just this size would."""
    command = ["srun", f"--ntasks={ranks}", f"--cpus-per-task={threads}", "--kill-on-bad-exit=1"]
    if (per_node := os.environ.get("SLURM_NTASKS_PER_NODE", "")).isdecimal():
        most = min(ranks, int(per_node))
        command += [f"--nodes={math.ceil(ranks / most)}", f"--ntasks-per-node={most}"]
    return command


def _wait(processes: list["subprocess.Popen[bytes]"], stop: StopRequest | None) -> int:
    """Until all have ended or one has failed, whose status is returned."""
    while True:
        statuses = [process.poll() for process in processes]
        if stop and stop.reason:
            raise Stopped(f"Stopped by {stop.reason}.")
        if any(statuses) or None not in statuses:
            return next(filter(None, statuses), 0)
        time.sleep(0.1)


def measure(
    job: Job, place: Path | None = None, srun: bool = False, stop: StopRequest | None = None
) -> Measurement:
    """Run `job` on this machine, or as a step of this Slurm job. All ranks must see `place`."""
    threads, processes = job.resources.threads or 1, []
    with tempfile.TemporaryDirectory(prefix="trial-", dir=place) as scratch:
        folder = Path(scratch).absolute()
        described = {"settings": job.settings.model_dump(), "resources": job.resources.model_dump()}
        replace_json(folder / "job.json", {**asdict(job), **described})
        command = [*_srun(job.ranks, threads) * srun, sys.executable, "-m", __name__, str(folder)]
        with writing(folder):
            output = (folder / "output.txt").open("ab")
        try:
            for own in [{}] if srun else loopback_ranks(job.ranks):
                environment = {**os.environ, **own, "OMP_NUM_THREADS": str(threads)}
                streams: dict[str, Any] = {"stdout": output, "stderr": output}
                processes.append(
                    subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, **streams)
                )
            status = _wait(processes, stop)
        except OSError as error:
            raise PttError(f"Cannot start {command[0]}: {error.strerror}.") from None
        finally:
            for process in processes:
                process.terminate()
            for process in processes:
                process.wait()
            output.close()
        if status:
            lines = (folder / "output.txt").read_text(errors="replace").splitlines()
            said = [line.removeprefix(_FAILED) for line in lines if line.startswith(_FAILED)]
            silent = f"A rank ended with status {status}, perhaps killed for lack of memory."
            raise PttError(said[0] if said else " ".join([silent, *lines[-3:]]))
        return Measurement.from_json(json.loads((folder / "result.json").read_text()))


def usable_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _be_rank(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    settings, resources = Settings(**job["settings"]), Resources(**job["resources"])
    launch, threads = detect_launch(), resources.threads or 1
    layout, device = (
        parse_layout(resources.layout or "1x1"),
        choose_device(resources.device, launch),
    )

    def load() -> Table:
        table = load_table(job["data"], options=settings)
        table = replace(table, rows=np.ascontiguousarray(table.rows[:, : job["columns"]]))
        shape = model_shape(table.rows.shape[1], table.alphabet, settings.hidden)
        require_memory(shape, len(table.rows), settings, layout, launch, device)
        return table

    with using_threads(threads):
        world = connect(launch, device, resources.timeout, StopRequest())
        kernels = world.on_all(lambda: choose_kernels(device, threads, resources.kernels))
        window = Window(**job["window"])
        trial, _ = run_trial(Team(world, layout, kernels), load, settings, window, folder / "run")
    nodes = defaultdict(list)
    for host, cores in world.gather_objects((socket.gethostname(), usable_cores())):
        nodes[host].append(cores)
    crowded = any(len(ranks) * threads > len(set().union(*ranks)) for ranks in nodes.values())
    result = Measurement(trial, processor_name(device), device.type, len(nodes), crowded)
    world.on_root(lambda: replace_json(folder / "result.json", asdict(result)))


def _main() -> int:
    try:
        _be_rank(Path(sys.argv[1]))
    except PttError as error:
        print(f"{_FAILED}{error}".replace("\n", " "), file=sys.stderr, flush=True)
        return error.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(_main())
