"""Joins the ranks of a launch into one `World`."""

import atexit
import os
import socket
import sys
from datetime import timedelta
from typing import Literal

import torch
import torch.distributed as dist

from ptt_dist.errors import InputError, PttError
from ptt_dist.parallel.launcher import Launch, srun_meeting_point
from ptt_dist.parallel.stop import StopRequest
from ptt_dist.parallel.world import World, contact

DeviceChoice = Literal["auto", "cpu", "cuda"]


def gpu_index(launch: Launch, visible: int) -> int:
    """Under --gpus-per-task a rank sees only its own GPU; otherwise it sees all the node's."""
    if visible == 1 and launch.launcher != "torchrun":
        return 0
    if max(launch.local_size, launch.local_rank + 1) > visible:
        raise InputError(
            f"{launch.local_size} ranks on this node would share {visible} GPUs, which NCCL "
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
    return torch.device("cpu")


def _mpi_store(launch: Launch, timeout: timedelta) -> dist.Store:
    """MPI only tells the ranks where to meet."""
    ours = "mpi4py.MPI" not in sys.modules
    try:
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
            "Use the mpiexec of the MPI library that mpi4py loads, or plain srun --mpi=none."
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


def _join(launch: Launch, device: torch.device, timeout: timedelta) -> None:
    store: dist.Store | None = None
    if launch.launcher == "mpi":
        store = _mpi_store(launch, timeout)
    elif launch.launcher == "srun":
        store = dist.TCPStore(*srun_meeting_point(), launch.size, launch.rank == 0, timeout)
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
