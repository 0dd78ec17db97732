"""A link that does not renew gets a rung in its middle, instead of a rewind."""

import itertools
import signal
from contextlib import suppress

import pytest
from ranks import differences, events, train

from ptt_dist.errors import PttError, Stopped
from ptt_dist.sampling import reservoir
from ptt_dist.sampling.equilibrium import NotRenewed, thermalise
from ptt_dist.sampling.trajectory import Trajectory
from ptt_dist.training.methods import ptt

SMALL = {"updates": 30, "reservoir": 2048}


def refuse_long_links(monkeypatch, longest):
    """As if no link of more than `longest` updates renewed. Returns the builds, as they begin."""
    extend, begun = Trajectory.extend, []

    def extend_if_short(trajectory, model, update, *more):
        begun.append(update)
        if update - trajectory.update > longest:
            raise NotRenewed("9% of the chains were not renewed")
        return extend(trajectory, model, update, *more)

    monkeypatch.setattr(Trajectory, "extend", extend_if_short)
    return begun


def assert_sound(run):
    result = run.evaluate()
    assert result.finished and not events(run.path, "rewind")
    assert abs(result.log_z - result.exact_log_z) < 4 * result.log_z_error < 0.3


def test_a_bridged_run_has_the_right_log_z_and_survives_stops(tmp_path, monkeypatch):
    refuse_long_links(monkeypatch, 6)
    run = train(tmp_path / "whole", **SMALL)
    assert [rung["interpolated"] for rung in events(run.path, "rung")][:2] != [False, False]
    assert_sound(run)

    calls = itertools.count()

    def stop_in_every_second_build(ladder, sweeps):
        if next(calls) % 2:
            signal.raise_signal(signal.SIGTERM)
        return thermalise(ladder, sweeps)

    monkeypatch.setattr(reservoir, "thermalise", stop_in_every_second_build)
    for _ in range(20):
        with suppress(Stopped):
            train(tmp_path / "stopped", **SMALL)
            break
    assert differences(tmp_path / "stopped", run.path) == []


def test_a_live_ladder_that_does_not_renew_at_the_end_is_settled(tmp_path, monkeypatch):
    def only_single_links(ladder, sweeps):
        if ladder.links > 1:
            raise NotRenewed("9% of the chains were not renewed")
        return thermalise(ladder, sweeps)

    monkeypatch.setattr(ptt, "thermalise", only_single_links)
    run = train(tmp_path, **SMALL)
    assert events(run.path, "rung")[-1]["update"] == SMALL["updates"]
    assert_sound(run)
    monkeypatch.undo()
    assert_sound(train(tmp_path, **SMALL | {"updates": 45}))


def test_a_link_that_never_renews_ends_in_rewinds(tmp_path, monkeypatch):
    begun = refuse_long_links(monkeypatch, -1)
    with pytest.raises(PttError, match=r"not renewed\. log Z cannot be trusted"):
        train(tmp_path, max_rewinds=0, **SMALL)
    assert len(begun) == 1 + ptt.MAX_HALVINGS and begun == sorted(begun, reverse=True)
