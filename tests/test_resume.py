"""What the same command does to a folder that exists, and what is refused."""

import json
import os
import shutil
import signal
import sys
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import zarr
from faults import DAMAGE
from ranks import (
    BINARY,
    PROTEIN,
    REWINDING,
    SHARDED,
    TINY,
    assert_tidy,
    command,
    contents,
    differences,
    events,
    launch,
    members,
    reference,
    result_of,
    train,
    train_command,
)

import ptt_dist
from ptt_dist.errors import DamagedRun, InputError, Stopped
from ptt_dist.training.loop import Trainer


@pytest.fixture
def finished(tmp_path):
    return shutil.copytree(reference(), tmp_path / "run")


def stop_in_next_update(progress):
    if progress.update == 2:
        signal.raise_signal(signal.SIGTERM)


def test_the_same_call_resumes_and_omitted_settings_come_from_the_run(tmp_path):
    with pytest.raises(Stopped, match="at update 3 of"):
        train(tmp_path, progress=stop_in_next_update)
    seen = []
    ptt_dist.train(BINARY, tmp_path, threads=1, device="cpu", progress=seen.append)
    assert seen[0].update == 4
    assert differences(tmp_path, reference()) == []


@pytest.mark.parametrize(
    "changes",
    [
        {"method": "pcd", "updates": 8},
        {"method": "cd", "updates": 3},
        {"method": "fpcd", "updates": 3},
        {"method": "pt", "updates": 5, "temperatures": 3},
        {"live_rungs": "all", "updates": 20, "reservoir": 1},
        {"pace_updates": 5, "updates": 14},
        REWINDING,
    ],
    ids=["pcd", "cd", "fpcd", "pt", "all rungs live", "paced", "rewinds"],
)
def test_a_stop_after_every_update_changes_nothing(tmp_path, monkeypatch, changes):
    monkeypatch.setattr("ptt_dist.training.methods.temperature.WINDOW", 2)
    expected, update = reference(**changes), Trainer.update

    def update_and_stop(trainer):
        signal.raise_signal(signal.SIGTERM)
        return update(trainer)

    monkeypatch.setattr(Trainer, "update", update_and_stop)
    for _ in range(300):
        with suppress(Stopped):
            train(tmp_path, **changes)
            break
    assert differences(tmp_path, expected) == []


def test_a_finished_run_is_left_as_it_is(finished):
    before = contents(finished)
    train(finished, progress=pytest.fail, threads=2, checkpoint_seconds=0, time_limit="1:00:00")
    assert contents(finished) == before


def test_more_updates_extend_a_run(finished):
    seen, more = [], TINY["updates"] + 7
    run = train(finished, updates=more, progress=seen.append)
    assert seen[0].update == TINY["updates"] + 1
    assert (run.evaluate().updates, run.evaluate().finished) == (more, True)
    assert run.settings["updates"] == events(finished, "score")[-1]["update"] == more
    earlier = result_of(reference())["metrics"]
    assert result_of(finished)["metrics"][: len(earlier)] == earlier
    assert_tidy(finished)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"data": PROTEIN}, "other data: .*400 × 41 of 01.* there and .*400 × 20 of -ACD"),
        ({"data": BINARY + ",seed=1"}, "other data: .*fingerprint .* there and .*fingerprint"),
        ({"test": BINARY}, "other --test data: none there"),
        ({"hidden": 7}, "hidden is 6 there and 7 here"),
        ({"seed": 1, "chains": 68}, "chains is 131 there and 68 here; seed is 0 there and 1 here"),
        ({"updates": 9}, f"updates is {TINY['updates']} there and 9 here"),
        ({"updates": 100, "holdout": 0.2}, "holdout is 0.1 there and 0.2 here"),
        ({"updates": 100, "layout": "1x2"}, "needs 2 ranks"),
    ],
)
def test_any_other_change_is_refused_by_name(finished, changes, named):
    before = contents(finished)
    with pytest.raises(InputError, match=named):
        train(finished, **changes)
    assert contents(finished) == before


@pytest.mark.parametrize("name", ["notes.txt", "data/train", "run.json"])
def test_a_foreign_folder_is_untouched(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": true}')
    before = sorted(tmp_path.rglob("*")), contents(tmp_path)
    for out in (tmp_path, tmp_path / name, tmp_path / name / "below"):
        with pytest.raises(InputError, match=r"not a ptt-dist run|Cannot use"):
            train(out)
    assert (sorted(tmp_path.rglob("*")), contents(tmp_path)) == before


def _forbid_writing(folder):
    """Root ignores permissions, so any attempt to write there is made to fail as well."""

    def watch(event, arguments):
        writes = event in ("os.mkdir", "os.rename", "os.remove", "os.truncate") or (
            event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        if writes and str(arguments[0]).startswith(str(folder)):
            raise PermissionError(13, "Permission denied")

    sys.addaudithook(watch)


def test_a_moved_and_read_only_run_is_evaluated_and_exported(tmp_path):
    train(tmp_path / "first", updates=3)
    expected = result_of(tmp_path / "first")
    moved = (tmp_path / "first").rename(tmp_path / "moved [1] é")
    read_only = {0: [partial(_forbid_writing, moved)]}
    printed = launch(1, command("evaluate", moved, "--json"), read_only).expect(0).text
    assert json.loads(printed)["log_z"] == expected["evaluation"].log_z
    launch(1, command("export", moved, tmp_path / "model.npz"), read_only).expect(0)
    assert np.load(tmp_path / "model.npz")["weights"].tobytes() == expected["weights"]
    refusal = launch(1, train_command(moved, updates=4), read_only).expect(2).error()
    assert "a place that you can write to" in refusal
    assert train(moved, updates=4).evaluate().updates == 4


def test_a_run_too_large_for_the_machine_is_refused_before_its_folder_is_made(tmp_path):
    with pytest.raises(InputError, match="Ask for more memory"):
        train(tmp_path / "run", PROTEIN.replace("=20", "=20000"), hidden=65_536, chains=131_071)
    assert not (tmp_path / "run").exists()


def test_a_newer_format_is_refused(finished):
    description = json.loads((finished / "run.json").read_text())
    assert description["format_version"] == 1
    (finished / "run.json").write_text(json.dumps({**description, "format_version": 2}))
    before = contents(finished)
    for use in (ptt_dist.Run, train):
        with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
            use(finished)
    assert contents(finished) == before


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.parametrize(
    "pattern",
    [
        "run.json",
        "checkpoints/*/zarr.json",
        "checkpoints/*/last.weights/c/0/0",
        "checkpoints/*/sampler.chains.states/c/0/0",
        "data/train/c/0/0",
        "data/test/c/0/0",
        "data/summary/means/c/0",
        "rungs/*/weights/c/0/0",
    ],
)
def test_damage_is_named_and_nothing_is_trained_on_it(finished, pattern, kind):
    damaged = max(finished.glob(pattern))
    DAMAGE[kind](damaged)
    saved = contents(finished / "checkpoints")
    with pytest.raises(DamagedRun, match=r"is damaged or incomplete.*Copy the run") as error:
        train(finished, updates=100)
    assert damaged.relative_to(finished).parts[0] in str(error.value)
    assert contents(finished / "checkpoints") == saved


def test_a_run_that_lost_its_checkpoint_is_not_started_over(finished):
    shutil.rmtree(members(finished, "checkpoints")[0])
    rungs = contents(finished / "rungs")
    for use in (train, lambda path: ptt_dist.Run(path).evaluate()):
        with pytest.raises(DamagedRun, match="lost its checkpoint"):
            use(finished)
    assert contents(finished / "rungs") == rungs


def test_plain_zarr_reads_the_folder():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        root = zarr.open_group(reference(**SHARDED), mode="r")
        arrays = {
            f"{group}/{name}": member[...]
            for group in ("data", "rungs", "reservoirs", "checkpoints")
            for name, member in root[group].members(max_depth=None)
            if isinstance(member, zarr.Array)
        }
    assert arrays["data/train"].shape == (360, 41)
    assert arrays["rungs/0000000000/weights"].shape == (41, 6)
    (reservoir,) = (array for name, array in arrays.items() if name.startswith("reservoirs"))
    assert reservoir.shape == (10_240, 42)
