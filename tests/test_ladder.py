"""Swaps, log Z, its error bar and reservoirs, against enumeration."""

import numpy as np
import pytest
import torch
import zarr
from tiny import (
    SHAPES,
    all_states,
    fits,
    random_model,
    solo_team,
    trajectory,
    two_modes,
)

from ptt_dist.model.exact import Enumeration, energies, independent_log_z
from ptt_dist.model.mean_field import find_modes
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling import ladder as ladder_module
from ptt_dist.sampling.anchors import Anchors
from ptt_dist.sampling.chains import Population
from ptt_dist.sampling.equilibrium import Unsound, measure_links, require_overlap, thermalise
from ptt_dist.sampling.estimate import LINEAGES, Bennett, Estimate
from ptt_dist.sampling.jumps import Jumps
from ptt_dist.sampling.ladder import Ladder, swap_mask
from ptt_dist.sampling.reservoir import BuildPlan, build_reservoir
from ptt_dist.sampling.sources import IndependentSites, Reservoir

BROKEN_RULES = {
    "reversed": lambda lower, upper, uniform: uniform.log() < lower - upper,
    "always": lambda lower, upper, uniform: uniform < 2,
}


def whole_ladder(models, chains, key=0, **options):
    rungs = [(model, None) for model in models[1:]]
    return Ladder(solo_team(), IndependentSites(models[0]), rungs, chains, key, **options)


def climb(models, folder, rows, key, anchor_rows=None, chains=256):
    """Reservoir after reservoir, as in training. Returns the last source and its log Z."""
    team, source = solo_team(), IndependentSites(models[0])
    log_z = Estimate(independent_log_z(models[0]))
    for number, model in enumerate(models[1:]):
        path, anchors = folder / f"{key}-{number}", None
        build = build_reservoir(
            team, source, model, path, BuildPlan(rows, chains, 100 * key + number)
        )
        log_z += build.link.log_ratio
        if anchor_rows is not None:
            levels = find_modes(model, anchor_rows, 8, key)
            anchors = Anchors(model, log_z.value, levels, team, key)
        source = Reservoir(model, path, anchors)
    return zarr.open_array(path, mode="r")[:, :-1], log_z


@pytest.mark.parametrize("kind", SHAPES)
def test_the_swap_rule_keeps_detailed_balance(kind):
    states = all_states(SHAPES[kind])
    lower, upper = (energies(random_model(SHAPES[kind], seed), states) for seed in (0, 1))
    gap, steps = upper - lower, 4000
    grid = (torch.arange(steps).double() + 0.5) / steps
    rate = swap_mask(gap[:, None, None], gap[None, :, None], grid).double().mean(2)
    flow = torch.outer((-lower).softmax(0), (-upper).softmax(0)) * rate
    assert (torch.maximum(rate, rate.T) == 1).all()
    torch.testing.assert_close(flow, flow.T, rtol=0, atol=float(flow.max()) / steps * 4)
    assert not swap_mask(torch.tensor(float("nan")), gap[0], grid).any()


@pytest.mark.parametrize("rule", [None, *BROKEN_RULES])
@pytest.mark.parametrize("kind", SHAPES)
def test_every_rung_has_its_exact_distribution(kind, rule, monkeypatch):
    if rule:
        monkeypatch.setattr(ladder_module, "swap_mask", BROKEN_RULES[rule])
    models = trajectory(SHAPES[kind], 5)
    ladder = whole_ladder(models, 20_000, flips=True)
    for _ in range(25):
        ladder.advance(1)
    verdicts = [fits(models[level], ladder.population(level).states) for level in (1, 2, 3)]
    assert verdicts == [rule is None] * 3


@pytest.mark.parametrize("broken", [False, True])
@pytest.mark.parametrize("kind", SHAPES)
def test_jumps_keep_the_exact_distribution(kind, broken, monkeypatch):
    if broken:  # As if the proposal were symmetric.
        monkeypatch.setattr(Jumps, "log_ratio", lambda jumps, machine, fields, energy: -energy)
    monkeypatch.setattr(Ladder, "_sweep", lambda *arguments: None)  # Sweeps would hide a fault.
    model = random_model(SHAPES[kind], 3)
    start = Population(Enumeration(model).sample(20_000, 0), np.zeros(20_000, np.int64))
    jumps = Jumps(solo_team(), model.shape, all_states(model.shape).numpy()[::7].copy())
    ladder = Ladder(solo_team(), None, [(model, start)], 20_000, 0, jumps=jumps)
    for _ in range(40):
        ladder.advance(1)
    end = ladder.population(0).states
    assert fits(model, end) != broken and (end != start.states).any(1).mean() > 0.5


def test_the_ladder_weighs_modes_that_sweeps_cannot_cross():
    models = [two_modes(24, strength, 1.0) for strength in np.linspace(0, 3, 13)]
    exact = (Enumeration(models[-1]).sample(200_000, 0).mean(1) > 0.5).mean()
    ladder = whole_ladder(models, 1500)
    thermalise(ladder, 1)
    found = (ladder.population(ladder.top).states.mean(1) > 0.5).mean()
    tolerance = 4 * np.sqrt(exact * (1 - exact) / 1500)
    assert abs(found - exact) < tolerance < exact - 0.5


@pytest.mark.parametrize("kind", SHAPES)
def test_log_z_through_a_whole_ladder(kind):
    models = trajectory(SHAPES[kind], 6, deviation=1.5)
    ladder = whole_ladder(models, 1000)
    links = measure_links(ladder, 1, 10, thermalise(ladder, 1).spacing)
    log_z = sum((link.log_ratio for link in links), Estimate(independent_log_z(models[0])))
    assert abs(log_z.value - Enumeration(models[-1]).log_z) < 4 * log_z.error < 0.1


@pytest.mark.parametrize("anchored", [False, True])
@pytest.mark.parametrize("kind", SHAPES)
def test_reservoirs_hold_the_exact_distribution(kind, anchored, tmp_path):
    models = trajectory(SHAPES[kind], 7, deviation=1.5)
    data = all_states(SHAPES[kind]).numpy() if anchored else None
    rows, log_z = climb(models, tmp_path, 20_000, 1, data)
    assert len(rows) == 20_480
    # Draws one mean age apart share at most 1/e of their variance: (1 + 1/e) / (1 − 1/e).
    assert fits(models[-1], rows, correlation_time=2.2)
    assert not fits(models[-2], rows, correlation_time=2.2)
    assert abs(log_z.value - Enumeration(models[-1]).log_z) < 4 * log_z.error < 0.1


def test_error_bars_cover_what_reservoirs_pass_on(tmp_path):
    """Two modes part, then one grows: log Z inherits each reservoir's error in their shares."""
    models = [two_modes(12, strength, 0) for strength in (0, 0.7, 1.2, 1.8, 2.6, 3.6)]
    models += [two_modes(12, 3.6, tilt) for tilt in (1.5, 3.0)]
    exact = Enumeration(models[-1]).log_z
    estimates = [climb(models, tmp_path, 2048, key)[1] for key in range(24)]
    scores = np.array([(estimate.value - exact) / estimate.error for estimate in estimates])
    assert 0.5 < np.sqrt(np.mean(scores**2)) < 1.6  # χ with 24 degrees of freedom, to 10⁻⁴.


def test_repeated_samples_do_not_shrink_the_error():
    generator = np.random.default_rng(0)
    gaps = generator.normal([[0.5], [-0.5]], 1, (2, 5000))  # Their true log ratio is 0.
    lineages = generator.integers(LINEAGES, size=(2, 5000))
    once, often = Bennett(), Bennett()
    once.add(gaps, lineages)
    for _ in range(10):
        often.add(gaps, lineages)
    estimate = once.estimate()
    assert often.estimate().error == pytest.approx(estimate.error)
    assert abs(estimate.value) < 4 * estimate.error < 0.06
    assert (estimate + estimate).error == pytest.approx(2 * estimate.error)
    assert (estimate.closed() + estimate).error == pytest.approx(2**0.5 * estimate.error)


@pytest.mark.parametrize("anchored", [False, True])
def test_anchors_find_a_mode_that_grows_from_nothing(anchored, tmp_path):
    """The second mode forms with a mass under 10⁻⁶, and ends with half."""
    models = [two_modes(40, strength, -16) for strength in np.linspace(0, 3, 25)]
    models += [two_modes(40, 3, tilt) for tilt in (-12, -8, -5, -3, -1.5, 0)]
    data = np.repeat(np.array([[0], [1]], np.uint8), 40, 1) if anchored else None
    rows, log_z = climb(models, tmp_path, 4096, 0, data)
    miss, share = Enumeration(models[-1]).log_z - log_z.value, (rows.mean(1) > 0.5).mean()
    if anchored:
        assert abs(miss) < 4 * log_z.error < 0.3 and 0.4 < share < 0.6
    else:
        assert miss > 0.5 and share < 0.05


def test_warm_up_and_spacing_follow_the_ladder():
    first, *_, last = trajectory(SHAPES["potts"], 8, deviation=1.5)
    near = Rbm(first.shape, 0.9 * first.values + 0.1 * last.values)
    quick, slow = (thermalise(whole_ladder([first, top], 500), 1) for top in (near, last))
    assert quick.warm_up < slow.warm_up and quick.spacing < slow.spacing


def test_a_ladder_that_does_not_renew_is_unsound():
    with pytest.raises(Unsound, match="not renewed"):
        thermalise(whole_ladder([two_modes(60, 0, 0), two_modes(60, 4, 0)], 64), 1)


@pytest.mark.parametrize(
    ("acceptance", "proposals", "sound"),
    [
        (0.1, 10**6, True),
        (0.09, 10**6, False),
        (0.05, 64, True),
        (0, 16, False),
        (np.nan, 99, False),
    ],
)
def test_a_link_collapses_under_a_tenth(acceptance, proposals, sound):
    if sound:
        assert require_overlap(acceptance, proposals) is None
    else:
        with pytest.raises(Unsound):
            require_overlap(acceptance, proposals)


def test_looking_and_sweeping_ahead_change_nothing():
    models = trajectory(SHAPES["binary"], 9)
    plain, busy = whole_ladder(models, 200), whole_ladder(models, 200)
    for _ in range(4):
        plain.advance(2)
        busy.sweep_ahead(2)
        busy.probe()
        busy.advance(2)
    for level in (1, 2, 3):
        assert np.array_equal(plain.population(level).states, busy.population(level).states)
