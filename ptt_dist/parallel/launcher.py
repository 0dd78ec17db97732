"""Which launcher started this process, read from the environment alone."""

import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ptt_dist.errors import InputError


@dataclass(frozen=True)
class Launch:
    launcher: Literal["single", "torchrun", "mpi", "srun"] = "single"
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1


def _first(environment: Mapping[str, str], *names: str, default: int = 0) -> int:
    values = (environment.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), default)


def _tasks_on_node(counts: str, node: int) -> int:
    """Read one node's entry from a list such as `2(x3),1`."""
    entries = re.findall(r"(\d+)(?:\(x(\d+)\))?", counts)
    tasks = [int(count) for count, repeats in entries for _ in range(int(repeats or 1))]
    return tasks[node] if node < len(tasks) else 1


def detect_launch(environment: Mapping[str, str] = os.environ) -> Launch:
    """The order matters: under srun, workers of torchrun and mpiexec inherit a wrong rank."""
    env = environment
    if "RANK" in env and "WORLD_SIZE" in env:
        local = _first(env, "LOCAL_RANK"), _first(env, "LOCAL_WORLD_SIZE", default=1)
        return Launch("torchrun", _first(env, "RANK"), _first(env, "WORLD_SIZE", default=1), *local)
    # A batch script has SLURM_NTASKS too, yet is alone. Only a step has a node list of its own.
    tasks = _first(env, "SLURM_STEP_NUM_TASKS") if "SLURM_STEP_NODELIST" in env else 0
    rank = _first(env, "SLURM_PROCID")
    if mpi_size := _first(env, "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"):
        mpi_rank = _first(env, "OMPI_COMM_WORLD_RANK", "PMI_RANK")
        local_rank = _first(env, "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", default=-1)
        # srun --mpi=pmi2 sets PMI_RANK but no local rank, and its tasks can meet without MPI.
        if local_rank >= 0 or (mpi_rank, mpi_size) != (rank, tasks):
            here = _first(env, "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", default=1)
            return Launch("mpi", mpi_rank, mpi_size, max(local_rank, 0), here)
    if rank < tasks:
        here = _tasks_on_node(env.get("SLURM_STEP_TASKS_PER_NODE", ""), _first(env, "SLURM_NODEID"))
        return Launch("srun", rank, tasks, _first(env, "SLURM_LOCALID"), here)
    return Launch()


def default_threads(launch: Launch, environment: Mapping[str, str] = os.environ) -> int:
    """What the user or the scheduler granted each rank; else this rank's share of the cores."""
    total = os.cpu_count() or 1
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else total
    granted = min(usable, _first(environment, "SLURM_CPUS_PER_TASK") or usable)
    if launch.launcher == "torchrun":  # It binds no cores, and one task holds all its workers.
        granted //= launch.local_size
    fair = max(1, min(granted, total // launch.local_size))
    return _first(environment, "OMP_NUM_THREADS") or fair


def _scontrol(*arguments: str) -> str:
    try:
        command = ["scontrol", "show", *arguments]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=60, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise InputError(
            f"Cannot ask Slurm for the first node of this step: {error}. "
            "Set MASTER_ADDR to the address of the node that runs task 0."
        ) from None


def srun_meeting_point(environment: Mapping[str, str] = os.environ) -> tuple[str, int]:
    """The first node's address, and a port that differs between steps that may share the node."""
    job, step = _first(environment, "SLURM_JOB_ID"), _first(environment, "SLURM_STEP_ID")
    port = _first(environment, "MASTER_PORT") or 20000 + (job * 31 + step) % 9000
    if host := environment.get("MASTER_ADDR"):
        return host, port
    if _first(environment, "SLURM_STEP_NUM_NODES") == 1:
        return "127.0.0.1", port
    node = _scontrol("hostnames", environment["SLURM_STEP_NODELIST"]).split()[0]
    address = re.search(r"NodeAddr=(\S+)", _scontrol("node", node))
    return address[1] if address else node, port
