"""Sets this process up as one rank of a job, or to work alone."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ptt_dist.errors import RankFailure, Stopped
from ptt_dist.kernels.choice import choose_kernels
from ptt_dist.kernels.interface import Kernels
from ptt_dist.parallel.connect import choose_device, connect
from ptt_dist.parallel.launcher import Launch, default_threads, detect_launch
from ptt_dist.parallel.layout import Layout
from ptt_dist.parallel.stop import stop_on_signals
from ptt_dist.parallel.world import World
from ptt_dist.sampling.team import Team
from ptt_dist.training.settings import Resources

log = logging.getLogger("ptt_dist")


@contextmanager
def _using(threads: int, launch: Launch) -> Iterator[None]:
    """Set torch's threads, and let rank 0 speak for all."""
    before = torch.get_num_threads(), log.disabled
    torch.set_num_threads(threads)
    log.disabled |= launch.rank > 0
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        log.disabled = before[1]


def _same_kernels(world: World, resources: Resources, threads: int) -> Kernels:
    """The reference rounds differently from the fast kernels, so all ranks use it or none."""
    kernels = world.on_all(lambda: choose_kernels(world.device, threads, resources.kernels))
    names = world.gather_objects(kernels.name)
    if "reference" in names and kernels.name != "reference":
        log.warning(
            "The fast kernels failed on rank %d, so all ranks use plain PyTorch. "
            "`ptt-dist bench` on its device gives the cause.",
            names.index("reference"),
        )
        return choose_kernels(world.device, threads, "reference")
    return kernels


@contextmanager
def explaining_memory(rank: int) -> Iterator[None]:
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError):
        raise RankFailure(
            f"Rank {rank} ran out of memory. Whatever was saved is whole: resume on more ranks "
            "or with more memory, or start a new run with fewer --chains or --hidden."
        ) from None


def stop_reason(world: World) -> str:
    """After the ranks have agreed to stop."""
    return next(filter(None, world.gather_objects(world.stop.reason)))


@contextmanager
def joined_team(resources: Resources, alone: bool = False) -> Iterator[Team]:
    """All the ranks of the launch as one row of shards; or, `alone`, this process by itself."""
    launch = Launch() if alone else detect_launch()
    threads = resources.threads or default_threads(launch)
    with stop_on_signals() as stop, _using(threads, launch), explaining_memory(launch.rank):
        stop.time_limit = resources.time_limit
        world = connect(launch, choose_device(resources.device, launch), resources.timeout, stop)
        try:
            yield Team(world, Layout(1, world.size), _same_kernels(world, resources, threads))
        except Stopped as stopped:
            if stopped.args:
                raise
            message = (
                f"Stopped by {stop_reason(world)}. Nothing was written; run the command again."
            )
            raise Stopped(message) from None
