"""One attempt at a run: join the ranks, claim the folder, train, and record how it ended."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import torch

from ptt_dist.errors import InputError, PttError, RankFailure, Stopped
from ptt_dist.kernels.choice import choose_kernels
from ptt_dist.kernels.interface import Kernels
from ptt_dist.parallel.connect import choose_device, connect
from ptt_dist.parallel.launcher import Launch, default_threads, detect_launch
from ptt_dist.parallel.layout import choose_layout
from ptt_dist.parallel.stop import stop_on_signals
from ptt_dist.parallel.world import World
from ptt_dist.sampling.team import Team
from ptt_dist.storage.folder import RunFolder
from ptt_dist.storage.reservoirs import DamagedReservoir
from ptt_dist.training.dataset import DataSource, Inputs
from ptt_dist.training.loop import Progress, Trainer
from ptt_dist.training.memory import require_memory, total_rows
from ptt_dist.training.opening import open_run
from ptt_dist.training.settings import Resources, Settings

log = logging.getLogger("ptt_dist")
MAX_REPAIRS = 3  # A disk that keeps damaging reservoirs will not get better.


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
    if any(world.gather_objects(kernels.name == "reference")) and kernels.name != "reference":
        log.warning("The fast kernels failed on another rank, so all ranks use plain PyTorch.")
        return choose_kernels(world.device, threads, "reference")
    return kernels


def _require_shared(folder: RunFolder, rank: int) -> None:
    if not folder.is_run:
        raise InputError(
            f"Rank {rank} does not see the run that rank 0 opened at {folder.path}. "
            "Give --out a folder on a file system that all the nodes share."
        )


@contextmanager
def _explaining_memory(rank: int) -> Iterator[None]:
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError):
        raise RankFailure(
            f"Rank {rank} ran out of memory. Whatever was saved is whole: resume on more ranks "
            "or with more memory, or start a new run with fewer --chains or --hidden."
        ) from None


@contextmanager
def _recording_status(world: World, folder: RunFolder) -> Iterator[None]:
    """Launchers hide the ranks' exit statuses, so scripts read this one."""
    world.on_root(lambda: folder.set_status("running", None))
    try:
        yield
    except Exception as error:
        status = error.exit_status if isinstance(error, PttError) else 1
        state = "stopped" if isinstance(error, Stopped) else "failed"
        record = partial(folder.set_status, state, status, str(error))
        with suppress(PttError):
            if isinstance(error, PttError) and not isinstance(error, RankFailure):
                world.on_root(record)  # All wait for it: a launcher may kill the job at any exit.
            elif world.is_root:
                record()
        raise
    world.on_root(lambda: folder.set_status("finished", 0))


def _train(
    team: Team,
    folder: RunFolder,
    settings: Settings,
    resources: Resources,
    progress: Callable[[Progress], None] | None,
) -> None:
    world, repairs = team.world, 0
    saved = world.on_root(lambda: folder.checkpoint("counters", "rungs"))
    counters = saved["counters"]
    if counters["finished"] and counters["update"] == settings.updates:
        world.on_root(lambda: folder.tidy(saved["rungs"]))  # A kill may have come just before that.
        log.info("%s is already finished. A larger --updates extends it.", folder.path)
        return
    if counters["update"]:
        log.info("Resuming at update %d of %d.", counters["update"], settings.updates)
    while True:
        try:
            Trainer(team, folder, settings, resources.checkpoint_seconds).run(progress)
            work = world.gather_objects(world.meter.reading())
            world.on_root(partial(folder.record_work, str(team.layout), work))
            return
        except DamagedReservoir as damage:
            if (repairs := repairs + 1) > MAX_REPAIRS:
                raise PttError(
                    f"{damage} It keeps happening: move the run to a sound disk."
                ) from None
            log.warning("%s Going back to the last checkpoint to rebuild it.", damage)
        except Stopped:
            reason = next(filter(None, world.gather_objects(world.stop.reason)))
            update = world.on_root(lambda: folder.checkpoint("counters")["counters"]["update"])
            raise Stopped(
                f"Stopped by {reason} at update {update} of {settings.updates}. "
                f"{folder.path} is saved, and the same command resumes it."
            ) from None


def run_job(
    data: DataSource,
    test: DataSource | None,
    folder: RunFolder,
    asked: Settings,
    resources: Resources,
    progress: Callable[[Progress], None] | None = None,
) -> None:
    """Train on this process's rank, until the run is finished or an error says why not."""
    launch = detect_launch()
    threads = resources.threads or default_threads(launch)
    with stop_on_signals() as stop, _using(threads, launch), ExitStack() as held:
        stop.time_limit = resources.time_limit
        world = connect(launch, choose_device(resources.device, launch), resources.timeout, stop)

        def admit(inputs: Inputs, settings: Settings) -> None:
            layout = choose_layout(resources.layout, world.size, settings.chains)
            shape, rows = inputs.shape(settings.hidden), total_rows(inputs.data, inputs.test)
            require_memory(shape, rows, settings, layout, launch, world.device)

        kernels = _same_kernels(world, resources, threads)
        with _explaining_memory(world.rank):
            settings = world.on_root(lambda: open_run(folder, data, test, asked, admit, held))
        world.on_all(lambda: _require_shared(folder, world.rank))
        team = Team(world, choose_layout(resources.layout, world.size, settings.chains), kernels)
        log.info(
            "Layout %s: %d rank(s) (%s) of %d thread(s), %s kernels on %s.",
            *(team.layout, world.size, launch.launcher, threads, kernels.name, world.device.type),
        )
        with _recording_status(world, folder), _explaining_memory(world.rank):
            _train(team, folder, settings, resources, progress)
