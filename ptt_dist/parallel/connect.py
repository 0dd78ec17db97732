"""Joins the ranks of a launch into one `World`."""

import atexit
import json
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Literal, NamedTuple

import torch
import torch.distributed as dist

from ptt_dist.errors import InputError, PttError
from ptt_dist.parallel.launcher import Launch, srun_meeting_point
from ptt_dist.parallel.stop import StopRequest
from ptt_dist.parallel.world import World, contact

DeviceChoice = Literal["auto", "cpu", "cuda"]
WITHDRAW_TIMEOUT = timedelta(seconds=120)  # The settings, which hold the usual one, may be unread.
log = logging.getLogger("ptt_dist")
_tried_to_meet = False  # Like the process group, this belongs to the process.


class _Answer(NamedTuple):
    host: str
    device: str = ""
    gpu: str = ""  # Its UUID, as indices depend on what each rank is shown.
    problem: str = ""


def gpu_index(launch: Launch, visible: int, environment: Mapping[str, str] = os.environ) -> int:
    """Under --gpus-per-task a rank sees only its own GPU; otherwise it sees all the node's."""
    ranks = max(launch.local_size, launch.local_rank + 1)
    own = ("1", environment.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2])
    if str(visible) in own and launch.launcher != "torchrun":
        return 0  # If it is not this rank's own after all, the roll call finds out.
    if ranks > visible:
        raise InputError(
            f"{ranks} ranks on this node would share {visible} GPU(s), which NCCL "
            "refuses. Start one rank per GPU, or use --device cpu."
        )
    return launch.local_rank


def choose_device(choice: DeviceChoice, launch: Launch) -> torch.device:
    visible = 0 if choice == "cpu" else torch.cuda.device_count()
    if visible:
        return torch.device("cuda", gpu_index(launch, visible))
    if choice == "cuda":
        raise InputError(
            f"--device cuda was given, but torch {torch.__version__} sees no GPU. "
            "Ask the scheduler for one and install a CUDA build of torch, or use --device cpu."
        )
    if choice == "auto" and "SLURM_GPUS_ON_NODE" in os.environ:
        log.warning(
            "Slurm granted GPUs, but torch %s sees none, so the CPUs train. "
            "Install a CUDA build of torch, or ask for no GPU.",
            torch.__version__,
        )
    return torch.device("cpu")


@contextmanager
def _keeping_sigusr1() -> Iterator[None]:
    """MPICH takes the signal over as it starts, and would swallow a request to stop."""
    handler = signal.getsignal(signal.SIGUSR1)
    yield
    if callable(handler) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGUSR1, handler)


def _mpi_store(launch: Launch, timeout: timedelta) -> dist.Store:
    """MPI only tells the ranks where to meet."""
    ours = "mpi4py.MPI" not in sys.modules
    try:
        with _keeping_sigusr1():
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"This job was started by MPI, but mpi4py cannot be loaded ({error}). "
            "Install it with `pip install mpi4py`, or start the job with torchrun or srun."
        ) from None
    peers = MPI.COMM_WORLD
    if peers.size != launch.size:
        raise InputError(
            f"The launcher started {launch.size} ranks, but mpi4py finds {peers.size}. "
            "Use the mpiexec of the MPI library that mpi4py loads, or torchrun or srun."
        )
    hosts = peers.allgather(socket.gethostname())
    host = os.environ.get("MASTER_ADDR") or ("127.0.0.1" if len(set(hosts)) == 1 else hosts[0])
    store = None
    if launch.rank == 0:
        store = dist.TCPStore(host, 0, launch.size, True, timeout, wait_for_workers=False)
    port = peers.bcast(store.port if store else None)
    if ours:
        MPI.Finalize()  # At exit it would wait for ranks that may have died.
    return store or dist.TCPStore(host, port, launch.size, False, timeout)


def _open_store(launch: Launch, timeout: timedelta) -> dist.Store:
    global _tried_to_meet
    _tried_to_meet = True
    if launch.launcher == "mpi":
        store = _mpi_store(launch, timeout)
    elif launch.launcher == "srun":
        store = dist.TCPStore(*srun_meeting_point(), launch.size, launch.rank == 0, timeout)
    else:
        store, _, _ = next(dist.rendezvous("env://", launch.rank, launch.size, timeout=timeout))
    # torchrun keeps its store, with the old keys, when it restarts the workers.
    return dist.PrefixStore(f"ptt-dist/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


def _objection(answers: list[_Answer]) -> str:
    """Why ranks that gave these answers cannot train together; empty if they can."""
    for rank, answer in enumerate(answers):
        if answer.problem:
            return f"Rank {rank} on {answer.host} cannot start: {answer.problem}"
    users: dict[_Answer, int] = {}
    for rank, answer in enumerate(answers):
        if answer.gpu and users.setdefault(answer, rank) != rank:
            return (
                f"Ranks {users[answer]} and {rank} on {answer.host} would share a GPU, which NCCL "
                "refuses. Start one rank per GPU, or use --device cpu."
            )
        if answer.device != answers[0].device:
            return (
                f"Rank 0 on {answers[0].host} would train on {answers[0].device}, and rank {rank} "
                f"on {answer.host} on {answer.device}. Give every rank a GPU, or use --device cpu."
            )
    return ""


def _roll_call(store: dist.Store, launch: Launch, answer: _Answer) -> str:
    """Agree on any objection before there is a backend, which would hang on it."""
    store.set(f"answer/{launch.rank}", json.dumps(answer))
    if launch.rank > 0:
        objection = store.get("objection").decode()
        store.add(f"heard/{launch.rank}", 1)
        return objection
    answers = [_Answer(*json.loads(store.get(f"answer/{rank}"))) for rank in range(launch.size)]
    objection = _objection(answers).encode(errors="replace").decode()
    store.set("objection", objection)
    store.wait([f"heard/{rank}" for rank in range(1, launch.size)])  # It may end with rank 0.
    return objection


def withdraw(launch: Launch, problem: str) -> bool:
    """Answer the roll call with `problem`, unless it is past. Returns whether rank 0 knows.

    A rank that just left would keep the others waiting, or get rank 0 killed before it has spoken.
    """
    if not _tried_to_meet:
        try:
            answer = _Answer(socket.gethostname(), problem=problem)
            _roll_call(_open_store(launch, WITHDRAW_TIMEOUT), launch, answer)
        except (RuntimeError, ValueError, PttError):
            return False
    return True


def _join(launch: Launch, device: torch.device, timeout: timedelta) -> None:
    store = _open_store(launch, timeout)
    card = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
    answer = _Answer(socket.gethostname(), device.type, str(getattr(card, "uuid", "")))
    if objection := _roll_call(store, launch, answer):
        raise InputError(objection)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(
        backend, store=store, rank=launch.rank, world_size=launch.size, timeout=timeout
    )
    atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)


def connect(launch: Launch, device: torch.device, timeout: float, stop: StopRequest) -> World:
    """Join the other ranks, once per process. No wait lasts longer than `timeout` seconds."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if launch.size > 1 and not dist.is_initialized():
        try:
            with contact(launch.rank):
                _join(launch, device, timedelta(seconds=timeout))
        except ValueError as error:
            raise PttError(
                f"RANK and WORLD_SIZE are set, but the ranks cannot meet: {error}. "
                "Start the job with torchrun, or unset both to run on one process."
            ) from None
    world = World(launch.rank, launch.size, device, stop)
    world.combine()  # NCCL needs a first call that every rank makes.
    return world
