"""Signals, dead ranks, full disks and damage: each ends clearly, and no fault changes the model."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from functools import cache, partial

import numpy as np
import psutil
import pytest
from faults import (
    CHECKPOINT,
    DRAW,
    METRICS,
    PUBLISH,
    ROWS,
    RUNG,
    SHARD,
    SHARD_DAMAGE,
    STEP,
    UPDATE,
    At,
    FullDisk,
    Signal,
    SpoilShard,
    a_day_passes,
    full_disk_mid_line,
    nan_weight,
    no_memory,
    shard_file,
)
from ranks import (
    BINARY,
    PATIENCE,
    SHARDED,
    TINY,
    Ranks,
    assert_tidy,
    command,
    contents,
    differences,
    events,
    launch,
    members,
    rank_environments,
    reference,
    saved_update,
    status,
    train,
    train_arguments,
    train_command,
    wait_for,
)

import ptt_dist

FREEZE = Signal(signal.SIGSTOP)


def builds(**changes):
    return [line["update"] for line in events(reference(**changes), "rung")]


def assert_resumes_to_the_same(out, **changes):
    train(out, **changes)
    assert differences(out, reference(**changes)) == []
    assert status(out) == {"state": "finished", "exit_status": 0, "message": ""}
    assert_tidy(out)


def assert_stopped(outcome, out, reason, update):
    outcome.expect(75)
    assert outcome.text.count(f"Stopped by {reason} at update {update} of") == 1, outcome.text
    assert saved_update(out) == update
    assert (status(out)["state"], status(out)["exit_status"]) == ("stopped", 75)
    assert not list(out.rglob("*.partial"))


def is_frozen(process):
    return psutil.Process(process.pid).status() == psutil.STATUS_STOPPED


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    @cache
    def run(**changes):
        out = tmp_path_factory.mktemp("halfway")
        stop = At(UPDATE, builds(**changes)[1] + 1, Signal(signal.SIGTERM))
        launch(1, train_command(out, **changes), {0: [stop]}).expect(75)
        return out

    return run


@pytest.fixture
def halfway(stopped, tmp_path):
    """A run that was stopped just after its second reservoir."""
    return shutil.copytree(stopped(), tmp_path / "run")


@pytest.fixture
def sharded(stopped, tmp_path):
    """The same, with reservoirs of two shards."""
    return shutil.copytree(stopped(**SHARDED), tmp_path / "run")


def test_a_signal_to_any_rank_stops_all_at_one_update(tmp_path):
    term, usr1, interrupt = map(Signal, (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT))
    outcome = launch(3, train_command(tmp_path, layout="2x1+1"), {2: [At(UPDATE, 3, term)]})
    assert_stopped(outcome, tmp_path, "SIGTERM", 3)
    outcome = launch(2, train_command(tmp_path), {0: [At(UPDATE, 2, usr1)]})
    assert_stopped(outcome, tmp_path, "SIGUSR1", 5)
    twice = [At(UPDATE, 4, interrupt), At(UPDATE, 4, interrupt)]
    outcome = launch(2, train_command(tmp_path, layout="2x1"), {0: twice, 1: twice})
    assert_stopped(outcome, tmp_path, "SIGINT", 9)
    outcome = launch(2, train_command(tmp_path), {1: [At(UPDATE, 1, interrupt)]})
    assert_stopped(outcome, tmp_path, "SIGINT", 10)
    limited = train_command(tmp_path, time_limit="12:00:00")
    outcome = launch(2, limited, {1: [At(UPDATE, 2, a_day_passes)]})
    assert_stopped(outcome, tmp_path, "the time limit", 12)
    assert_resumes_to_the_same(tmp_path)


@pytest.mark.parametrize(
    ("fault", "reason"), [(Signal(signal.SIGUSR1), "SIGUSR1"), (a_day_passes, "the time limit")]
)
def test_a_stop_does_not_wait_for_a_reservoir(sharded, fault, reason):
    outcome = launch(
        2, train_command(sharded, time_limit=3600, **SHARDED), {0: [At(SHARD, 1, fault)]}
    )
    assert_stopped(outcome, sharded, reason, builds(**SHARDED)[2])
    assert len(events(sharded, "rung")) == 2
    assert_resumes_to_the_same(sharded, **SHARDED)


def test_a_stop_after_the_last_update_changes_nothing(halfway):
    stop = At(UPDATE, TINY["updates"] - saved_update(halfway), Signal(signal.SIGTERM))
    outcome = launch(1, train_command(halfway), {0: [stop]})
    assert_stopped(outcome, halfway, "SIGTERM", TINY["updates"])
    assert not ptt_dist.Run(halfway).evaluate().finished
    assert_resumes_to_the_same(halfway)


def test_a_time_limit_that_has_passed_at_the_start_still_leaves_a_run(tmp_path):
    outcome = launch(2, train_command(tmp_path, time_limit=1e-6))
    assert_stopped(outcome, tmp_path, "the time limit", 0)
    assert_resumes_to_the_same(tmp_path)


def test_saving_after_every_update_changes_nothing(tmp_path):
    train(tmp_path, checkpoint_seconds=0)
    assert int(members(tmp_path, "checkpoints")[0].name) > TINY["updates"]
    assert differences(tmp_path, reference()) == []


@pytest.mark.parametrize(("victim", "place"), [(0, UPDATE), (2, UPDATE), (1, DRAW)])
def test_a_dead_rank_ends_the_others(halfway, victim, place):
    """They must not wait for the timeout, which is longer here than the test's patience."""
    task = train_command(halfway, layout="2x1+1", timeout=10 * PATIENCE)
    outcome = launch(3, task, {victim: [At(place, 2, Signal(signal.SIGKILL))]})
    outcome.expect(*(-signal.SIGKILL if rank == victim else 1 for rank in range(3)))
    assert outcome.text.count("lost contact with another rank") == 2
    assert status(halfway)["state"] == ("failed" if victim else "running")
    assert_resumes_to_the_same(halfway)


@pytest.mark.parametrize("victim", [0, 2])
def test_a_hung_rank_ends_the_others(halfway, victim):
    task = train_command(halfway, layout="2x1+1", timeout=8)
    with Ranks(3, task, {victim: [At(UPDATE, 2, FREEZE)]}) as job:
        outcome = job.wait(*{0, 1, 2} - {victim})
    outcome.expect(*(None if rank == victim else 1 for rank in range(3)))
    assert outcome.text.count("--set timeout=SECONDS") == 2
    assert_resumes_to_the_same(halfway)


def test_a_real_interpreter_exits_cleanly_when_its_peer_is_killed(tmp_path):
    """Forked ranks skip the interpreter's shutdown, where gloo could abort or hang."""
    line = [sys.executable, "-m", "ptt_dist", *train_arguments(tmp_path, updates=10**6, lr=1e-5)]
    with ExitStack() as stack:
        ranks = []
        for environment in rank_environments(2):
            options = {"env": os.environ | environment, "stderr": subprocess.PIPE, "text": True}
            ranks.append(stack.enter_context(subprocess.Popen(line, **options)))
            stack.callback(ranks[-1].kill)
        wait_for(lambda: (tmp_path / "status.json").exists() or ranks[0].poll() is not None)
        ranks[1].kill()
        text = ranks[0].communicate(timeout=PATIENCE)[1]
    assert ranks[0].returncode == 1, text
    assert "Rank 0 lost contact" in text.splitlines()[-1]
    assert "Traceback" not in text


def test_a_second_job_on_a_live_folder_is_refused(halfway):
    with Ranks(1, train_command(halfway), {0: [At(UPDATE, 2, FREEZE)]}) as first:
        wait_for(lambda: is_frozen(first.processes[0]))
        before = contents(halfway)
        second = launch(2, train_command(halfway, updates=1000)).expect(2)
        assert f"in use by a running job (process {first.processes[0].pid} " in second.error()
        assert contents(halfway) == before
        os.kill(first.processes[0].pid, signal.SIGCONT)
        first.wait().expect(0)
    assert differences(halfway, reference()) == []


@pytest.mark.parametrize(
    ("rank", "fault", "named"),
    [
        (0, At(RUNG, 1, FullDisk()), "rungs"),
        (1, At(SHARD, 1, FullDisk()), "reservoirs"),
        (0, At(PUBLISH, 1, FullDisk()), "reservoirs"),
        (0, At(CHECKPOINT, 1, FullDisk(2000)), "checkpoints"),
        (0, At(METRICS, 2, full_disk_mid_line), "metrics.jsonl"),
    ],
    ids=["rung", "shard", "publication", "checkpoint", "metrics"],
)
def test_a_full_disk_leaves_the_last_checkpoint_whole(stopped, tmp_path, rank, fault, named):
    changes = SHARDED if named == "reservoirs" else {}
    halfway = shutil.copytree(stopped(**changes), tmp_path / "run")
    saved = contents(halfway / "checkpoints")
    message = launch(2, train_command(halfway, **changes), {rank: [fault]}).expect(1).error()
    assert f"Cannot write {halfway / named}" in message
    assert "Free some space" in message
    assert contents(halfway / "checkpoints") == saved
    assert (status(halfway)["state"], status(halfway)["exit_status"]) == ("failed", 1)
    assert_resumes_to_the_same(halfway, **changes)


def test_a_full_disk_while_the_run_is_created(tmp_path):
    for place in ("ptt_dist.storage.folder:RunFolder.lay_out", ROWS, RUNG, CHECKPOINT):
        room = 2000 if place == ROWS else 16
        outcome = launch(2, train_command(tmp_path), {0: [At(place, 1, FullDisk(room))]})
        assert "Free some space" in outcome.expect(1).error()
    assert_resumes_to_the_same(tmp_path)


def test_a_nan_never_reaches_a_checkpoint(halfway):
    start, task = saved_update(halfway), train_command(halfway, checkpoint_seconds=0)
    message = launch(2, task, {0: [At(STEP, 3, nan_weight)]}).expect(1).error()
    assert f"Update {start + 3} of {halfway} gave NaN" in message
    assert saved_update(halfway) == start + 2
    assert_resumes_to_the_same(halfway)


def test_a_run_that_diverges_keeps_a_finite_model(tmp_path):
    wild = {"method": "pcd", "lr": 1e6, "l2": 1e6, "step_cap": 0, "checkpoint_seconds": 0}
    assert "lower --lr" in launch(2, train_command(tmp_path, **wild)).expect(1).error()
    assert all(np.isfinite(array).all() for array in ptt_dist.Run(tmp_path).parameters().values())


def test_a_rank_without_memory_says_so(halfway):
    outcome = launch(2, train_command(halfway), {1: [At(UPDATE, 2, no_memory)]}).expect(1)
    assert "Rank 1 ran out of memory" in outcome.outputs[1]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["absent.fasta"], "absent.fasta"),
        (["ragged.fasta"], "ragged.fasta"),
        ([BINARY, "--test", "absent.txt"], "absent.txt"),
        ([BINARY, "--hidden", "0"], "hidden"),
        ([BINARY, "--set", "hiden=3"], "Did you mean 'hidden'"),
        ([BINARY, "--no-such-flag"], "--no-such-flag"),
    ],
)
def test_bad_input_ends_every_rank_with_one_message(tmp_path, arguments, named):
    (tmp_path / "ragged.fasta").write_text(">a\nACDEF\n>b\nACD\n")
    there = {rank: [partial(os.chdir, tmp_path)] for rank in range(3)}
    outcome = launch(3, command("train", *arguments, "--out", "run"), there).expect(2)
    assert named in outcome.error()
    assert outcome.outputs[1:] == ["", ""]
    assert not (tmp_path / "run").exists()


def test_ranks_that_share_no_file_system_are_told_so(tmp_path, tmp_path_factory):
    homes = tmp_path, tmp_path_factory.mktemp("other-node")
    apart = {rank: [partial(os.chdir, home)] for rank, home in enumerate(homes)}
    assert "all the nodes share" in launch(2, train_command("run"), apart).expect(2).error()


@pytest.mark.parametrize("kind", SHARD_DAMAGE)
def test_a_damaged_shard_is_rebuilt_at_a_resume(sharded, kind):
    SHARD_DAMAGE[kind](shard_file(members(sharded, "reservoirs")[0], 1))
    text = launch(2 if kind == "misplaced" else 1, train_command(sharded, **SHARDED)).expect(0).text
    assert text.count("Warning: Shard 1 of the reservoir") == 1
    assert differences(sharded, reference(**SHARDED)) == []
    assert_tidy(sharded)


@pytest.mark.parametrize("kind", SHARD_DAMAGE)
def test_a_shard_damaged_during_the_run_is_rebuilt(sharded, kind):
    """With 1x1+1 only the reservoir's rank sees it. A checkpoint may or may not refer to it."""
    seconds = 0 if kind == "flipped" else 1000
    size, layout = (2, "1x1+1") if kind in ("flipped", "missing") else (1, "1x1")
    task = train_command(sharded, layout=layout, checkpoint_seconds=seconds, **SHARDED)
    text = launch(size, task, {0: [At(PUBLISH, 1, SpoilShard(kind))]}).expect(0).text
    assert "Warning: Shard 0 of the reservoir" in text
    assert differences(sharded, reference(**SHARDED)) == []
    assert_tidy(sharded)


def test_a_stopped_repair_goes_on_from_where_it_was(halfway):
    shutil.rmtree(members(halfway, "reservoirs")[0])
    stop = At("ptt_dist.storage.reservoirs:create_draft", 2, Signal(signal.SIGTERM))
    assert "through 2 rung" in launch(1, train_command(halfway), {0: [stop]}).expect(75).text
    assert "through 1 rung" in launch(2, train_command(halfway)).expect(0).text
    assert differences(halfway, reference()) == []
    assert_tidy(halfway)


def test_a_disk_that_keeps_damaging_reservoirs_ends_the_job(halfway):
    always = [At(PUBLISH, call, SpoilShard("flipped")) for call in range(1, 20)]
    assert "sound disk" in launch(1, train_command(halfway), {0: always}).expect(1).error()


def test_damage_to_a_checkpoint_ends_every_rank_with_one_message(halfway):
    (members(halfway, "checkpoints")[0] / "velocity" / "c" / "0").unlink()
    assert "is damaged or incomplete" in launch(2, train_command(halfway)).expect(1).error()


def test_old_reservoirs_are_pruned_along_the_run(tmp_path):
    kept = set()
    train(tmp_path, progress=lambda _: kept.add(len(members(tmp_path, "reservoirs"))))
    assert kept == {0, 1}
