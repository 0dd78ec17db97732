"""One attempt at a run: join the ranks, claim the folder, train, and record how it ended."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import torch

from ptt_dist.errors import PttError, RankFailure, Stopped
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
from ptt_dist.training.dataset import DataSource, Inputs, check_resume, create_run
from ptt_dist.training.loop import Progress, Trainer
from ptt_dist.training.settings import Resources, Settings
from ptt_dist.training.state import first_checkpoint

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


def _open_run(
    folder: RunFolder,
    inputs: Inputs,
    asked: Settings,
    admit: Callable[[Settings], None],
    held: ExitStack,
) -> Settings:
    """On rank 0. Everything that can be refused is, before the folder is touched."""

    def decide() -> Settings:
        if folder.is_run:
            return check_resume(folder, inputs, asked)
        return asked.completed(inputs.data.alphabet.is_binary)

    admit(decide())
    held.enter_context(folder.claimed())
    settings = decide()  # Another job may have come and gone before the claim.
    for table in filter(None, (inputs.data, inputs.test)):
        shape = "{:,} rows × {:,} columns".format(*table.rows.shape)
        log.info("Read %s: %s, %s.", table.source, shape, table.alphabet.name)
        for note in table.notes:
            log.info("  %s", note)
    if not folder.is_run:
        create_run(folder, inputs, settings)
    elif (description := folder.description())["settings"]["updates"] != settings.updates:
        folder.describe({**description, "settings": settings.model_dump()})
    if not folder.has_checkpoint:
        folder.save_checkpoint(first_checkpoint(folder, settings.seed))
    return settings


@contextmanager
def _recording_status(world: World, folder: RunFolder) -> Iterator[None]:
    """Launchers hide the ranks' exit statuses, so scripts read this one."""
    world.on_root(lambda: folder.set_status("running", None))
    try:
        yield
    except Exception as error:
        if world.is_root:
            with suppress(PttError):
                status = error.exit_status if isinstance(error, PttError) else 1
                folder.set_status("stopped" if status == 75 else "failed", status, str(error))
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
    counters = world.on_root(lambda: folder.checkpoint("counters")["counters"])
    if counters["finished"] and counters["update"] == settings.updates:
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

        def open_run() -> Settings:
            alphabet = asked.alphabet
            if folder.is_run and "alphabet" not in asked.model_fields_set:
                alphabet = folder.description()["settings"]["alphabet"]
            inputs = Inputs.read(data, test, alphabet)

            def admit(settings: Settings) -> None:
                choose_layout(resources.layout, world.size, settings.chains)

            return _open_run(folder, inputs, asked, admit, held)

        kernels = _same_kernels(world, resources, threads)
        settings = world.on_root(open_run)
        team = Team(world, choose_layout(resources.layout, world.size, settings.chains), kernels)
        log.info(
            "Layout %s: %d rank(s) (%s) of %d thread(s), %s kernels on %s.",
            *(team.layout, world.size, launch.launcher, threads, kernels.name, world.device.type),
        )
        with _recording_status(world, folder):
            try:
                _train(team, folder, settings, resources, progress)
            except (MemoryError, torch.OutOfMemoryError):
                raise RankFailure(
                    f"Rank {world.rank} ran out of memory. The last checkpoint is whole: resume on "
                    "more ranks, or start a new run with fewer --chains or --hidden."
                ) from None
