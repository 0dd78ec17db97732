"""SIGKILL at any moment loses no more than the work since the last checkpoint.

PTT_DIST_KILLS sets the number of kills, and PTT_DIST_KILL_SEED their moments.
"""

import itertools
import os
import random
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from ranks import (
    PROTEIN,
    SHARDED,
    TINY,
    assert_tidy,
    differences,
    events,
    launch,
    reference,
    saved_update,
    status,
    train_command,
)

from ptt_dist.training.loop import Trainer

KILLS = int(os.environ.get("PTT_DIST_KILLS", "7"))
SEED = int(os.environ.get("PTT_DIST_KILL_SEED", "0"))
FILE_EVENTS = ("open", "os.mkdir", "os.rename", "os.link")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@dataclass(frozen=True)
class Kill:
    """From update `armed_at` on, die at the `count`th use of a file under `place`.

    Without a place, die `count` milliseconds later, wherever that is.
    """

    place: Path | None
    count: int
    armed_at: int | None = None

    def _arm(self):
        if self.place is None:
            threading.Timer(self.count / 1000, die).start()
            return
        uses = itertools.count(1)

        def watch(event, arguments):
            name = str(arguments[0]) if event in FILE_EVENTS else ""
            ours = name.startswith(str(self.place)) and ".partial/" in name
            if ours and next(uses) == self.count:
                die()

        sys.addaudithook(watch)

    def __call__(self):
        if self.armed_at is None:
            return self._arm()
        update = Trainer.update

        def arming(trainer):
            if trainer.counters.update >= self.armed_at:
                Trainer.update = update
                self._arm()
            return update(trainer)

        Trainer.update = arming


def is_half_done(out, moment):
    """Judged by what the dead job left on the disk."""
    if moment == "creation":
        return any(out.glob("data/*")) and not (out / "run.json").exists()
    return any(out.glob({"save": "checkpoints", "build": "reservoirs"}[moment] + "/*.partial"))


def draw_kill(out, moment, update, generator):
    if moment == "creation":
        return Kill(out, generator.randint(1, 25))
    if moment == "build":  # A draft's first files are made before it has any rows.
        return Kill(out / "reservoirs", generator.randint(4, 12), update)
    if moment == "save":
        return Kill(out / "checkpoints", generator.randint(2, 120), update)
    return Kill(None, generator.randint(0, 60), update)


def test_a_run_killed_again_and_again_ends_with_the_same_bits(tmp_path):
    out, generator, moments = tmp_path / "run", random.Random(SEED), []
    same_command = train_command(out, PROTEIN, checkpoint_seconds=0, **SHARDED)
    builds = [line["update"] for line in events(reference(PROTEIN, **SHARDED), "rung")]
    updates = sorted(generator.randrange(TINY["updates"] - 10) for _ in range(KILLS))
    turns = itertools.chain(["creation"], itertools.cycle(["build", "save", "any"]))
    for moment, update in zip(turns, updates, strict=False):
        if moment == "build":  # Only one that comes soon, or the kills would bunch up at the end.
            done = max(update, saved_update(out)) if moments[1:] else update
            if not any(done < build < done + 12 for build in builds) and "build" in moments:
                moment = "any"
        size = generator.choice([1, 2, 3]) if moments[2:] else len(moments) + 1
        victim = generator.randrange(size) if moment == "any" else 0
        kill = draw_kill(out, moment, update, generator)
        outcome = launch(size, same_command, {victim: [kill]})
        outcome.expect(*(-signal.SIGKILL if rank == victim else 1 for rank in range(size)))
        assert moment == "any" or is_half_done(out, moment)
        moments.append(moment)
        print(f"Killed rank {victim} of {size} from update {update} on, at: {moment}")
    launch(2, same_command).expect(0)
    assert {"creation", "build", "save", "any"} == set(moments)
    assert differences(out, reference(PROTEIN, **SHARDED)) == []
    assert status(out)["state"] == "finished"
    assert_tidy(out)


def die_on_deleting_a_checkpoint():
    sys.addaudithook(
        lambda event, arguments: (
            event == "shutil.rmtree"
            and Path(arguments[0]).match("checkpoints/*")
            and Path(arguments[0]).exists()
            and die()
        )
    )


def test_a_kill_just_after_the_last_save_leaves_nothing_behind(tmp_path):
    faults = {0: [die_on_deleting_a_checkpoint]}
    launch(1, train_command(tmp_path, PROTEIN), faults).expect(-signal.SIGKILL)
    assert is_half_done(tmp_path, "save")
    assert "already finished" in launch(1, train_command(tmp_path, PROTEIN)).expect(0).text
    assert differences(tmp_path, reference(PROTEIN)) == []
    assert status(tmp_path)["state"] == "finished"
    assert_tidy(tmp_path)
