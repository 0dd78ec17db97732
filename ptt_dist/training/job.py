"""One attempt at a run: join the ranks, claim the folder, train, and record how it ended."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import torch

from ptt_dist.errors import InputError, PttError, RankFailure, Stopped, Unreliable
from ptt_dist.parallel.launcher import detect_launch
from ptt_dist.parallel.layout import choose_layout
from ptt_dist.parallel.world import World
from ptt_dist.sampling.team import Team
from ptt_dist.sampling.verdict import Audit
from ptt_dist.storage.folder import RunFolder
from ptt_dist.storage.reservoirs import DamagedReservoir
from ptt_dist.training.dataset import DataSource, Inputs
from ptt_dist.training.loop import Progress, Trainer
from ptt_dist.training.memory import require_memory, total_rows
from ptt_dist.training.opening import open_run
from ptt_dist.training.settings import Resources, Settings
from ptt_dist.training.state import Counters
from ptt_dist.training.teams import explaining_memory, joined_team, stop_reason

log = logging.getLogger("ptt_dist")
MAX_REPAIRS = 3  # A disk that keeps damaging reservoirs will not get better.
TrainerMaker = Callable[[Team, RunFolder, Settings, float], Trainer]


def _require_shared(folder: RunFolder, rank: int) -> None:
    if not folder.is_run:
        raise InputError(
            f"Rank {rank} does not see the run that rank 0 opened at {folder.path}. "
            "Give --out a folder on a file system that all the nodes share."
        )


@contextmanager
def recording_status(
    world: World, folder: RunFolder, final_audit: Callable[[], Audit | None]
) -> Iterator[None]:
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

    def finish() -> None:
        audit = final_audit()
        if audit and audit.verdict == "unreliable":
            folder.set_status("finished", Unreliable.exit_status, " ".join(audit.reasons))
        else:
            folder.set_status("finished", 0)

    world.on_root(finish)


def _train(
    team: Team,
    folder: RunFolder,
    settings: Settings,
    resources: Resources,
    progress: Callable[[Progress], None] | None,
    trainer: TrainerMaker,
) -> None:
    world, repairs = team.world, 0
    saved = world.on_root(lambda: folder.checkpoint("counters", "rungs"))
    counters = saved["counters"]
    if Counters(**counters).complete(settings.updates):
        world.on_root(lambda: folder.tidy(saved["rungs"]))  # A kill may have come just before that.
        early = counters["ended_early"]
        advice = (
            "It ended where it began to overfit." if early else "A larger --updates extends it."
        )
        log.info("%s is already finished. %s", folder.path, advice)
        return
    if counters["update"]:
        log.info("Resuming at update %d of %d.", counters["update"], settings.updates)
    while True:
        try:
            trainer(team, folder, settings, resources.checkpoint_seconds).run(progress)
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
            reason = stop_reason(world)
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
    trainer: TrainerMaker = Trainer,
) -> None:
    """Train on this process's rank, until the run is finished or an error says why not."""
    with joined_team(resources) as team, ExitStack() as held:
        launch, world, kernels, threads = (
            detect_launch(),
            team.world,
            team.kernels,
            torch.get_num_threads(),
        )

        def admit(inputs: Inputs, settings: Settings) -> None:
            layout = choose_layout(resources.layout, world.size, settings.chains)
            shape, rows = inputs.shape(settings.hidden), total_rows(inputs.data, inputs.test)
            require_memory(shape, rows, settings, layout, launch, world.device)

        settings = world.on_root(lambda: open_run(folder, data, test, asked, admit, held))
        world.on_all(lambda: _require_shared(folder, world.rank))
        team = Team(world, choose_layout(resources.layout, world.size, settings.chains), kernels)
        log.info(
            "Layout %s: %d rank(s) (%s) of %d thread(s), %s kernels on %s.",
            *(team.layout, world.size, launch.launcher, threads, kernels.name, world.device.type),
        )

        def final_audit() -> Audit | None:
            record = folder.checkpoint("audit")["audit"]
            return Audit(**record) if record else None

        with recording_status(world, folder, final_audit), explaining_memory(world.rank):
            _train(team, folder, settings, resources, progress, trainer)
