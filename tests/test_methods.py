"""Each method's negative samples against enumeration; schedules; the watch for overfitting."""

import math

import numpy as np
import pytest
import torch
from tiny import SHAPES, all_states, fits, random_model, random_states, solo_team, state_numbers

import ptt_dist
from ptt_dist.data.alphabet import BINARY, Alphabet
from ptt_dist.data.generate import generate_modes
from ptt_dist.data.table import Table
from ptt_dist.kernels.cpu.backend import CpuMachine
from ptt_dist.kernels.reference import one_hot
from ptt_dist.model.exact import digits
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.tempering import equalised
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training.dataset import Inputs, create_run
from ptt_dist.training.loop import Trainer
from ptt_dist.training.methods import ContrastiveDivergence, FastWeights, PersistentChains
from ptt_dist.training.optimiser import step_scale
from ptt_dist.training.settings import Settings
from ptt_dist.training.state import first_checkpoint

CHAINS = 20_000
KINDS = pytest.mark.parametrize("kind", SHAPES)
BROKEN = pytest.mark.parametrize("broken", [False, True])


def trainer_at(model, path, **settings):
    """The real loop, holding `model`, with eight rows of data."""
    shape, folder = model.shape, RunFolder(path)
    table = Table(
        random_states(shape, 8, 1).numpy(), BINARY if shape.is_binary else Alphabet("abc"), ""
    )
    fixed = {"hidden": shape.hidden, "chains": CHAINS, "holdout": 0, "weights": "none", "jumps": 0}
    chosen = Settings(**fixed, shrink=0, **settings).completed(True)
    create_run(folder, Inputs(table, None), chosen)
    checkpoint = first_checkpoint(folder, 0)
    checkpoint["last"].update(model.arrays())
    folder.save_checkpoint(checkpoint)
    return Trainer(solo_team(), folder, chosen, math.inf)


def advanced(method, times):
    for _ in range(times):
        method.advance(torch.zeros(method.ladder.links, dtype=torch.float64))
    return method.ladder.population(method.ladder.top).states


def sweep_matrix(model):
    """The probability that one Gibbs sweep leads from each state to each other."""
    weights, visible_bias, hidden_bias = model.shape.split(model.values.double())
    visible = one_hot(all_states(model.shape), model.shape.visible).double()
    hidden = digits(torch.arange(2**model.shape.hidden), 2, model.shape.hidden).double()
    joint = visible @ weights @ hidden.T + (visible @ visible_bias)[:, None] + hidden @ hidden_bias
    return (joint.softmax(1) @ joint.softmax(0).T).numpy()


@KINDS
def test_persistent_chains_reach_the_model(kind, tmp_path):
    model = random_model(SHAPES[kind], 2)
    method = trainer_at(model, tmp_path, method="pcd").method
    assert not fits(model, advanced(method, 0)) and fits(model, advanced(method, 3))


@BROKEN
@KINDS
def test_cd_is_k_sweeps_from_the_data(kind, broken, tmp_path, monkeypatch):
    if broken:
        monkeypatch.setattr(ContrastiveDivergence, "advance", PersistentChains.advance)
    model = random_model(SHAPES[kind], 2, deviation=2)
    trainer = trainer_at(model, tmp_path, method="cd", sweeps=2)
    starts = state_numbers(model.shape, trainer.rows.train.rows)
    exact = np.linalg.matrix_power(sweep_matrix(model), 2)[starts].mean(0)
    assert fits(model, advanced(trainer.method, 3), distribution=exact) != broken


@BROKEN
@KINDS
def test_fpcd_samples_the_model_plus_its_fast_weights(kind, broken, tmp_path, monkeypatch):
    if broken:
        monkeypatch.setattr(FastWeights, "follow", PersistentChains.follow)
    model, plain = random_model(SHAPES[kind], 2), {"momentum": 0, "step_cap": 0, "lr": 0.01}
    trainer = trainer_at(model, tmp_path, method="fpcd", fast_lr=0.5, fast_decay=0.25, **plain)
    fast = torch.zeros_like(model.values)
    for _ in range(3):
        before = trainer.model.values
        trainer.update()
        fast = 0.75 * fast + 50 * (trainer.model.values - before)
    torch.testing.assert_close(trainer.method.fast, fast, rtol=0, atol=1e-4)
    sampled = Rbm(model.shape, trainer.model.values + fast)
    assert fits(sampled, advanced(trainer.method, 3)) != broken


@BROKEN
@KINDS
def test_every_temperature_has_its_exact_distribution(kind, broken, tmp_path, monkeypatch):
    tempered = CpuMachine.tempered

    def swapping_on_scaled_energies(machine, beta):
        """β·H(v) is not the energy of βW, βa, βb."""
        hot = tempered(machine, beta)
        sweep = hot.sweep
        hot.evaluate = lambda states: (
            machine.evaluate(states)[0],
            beta * machine.evaluate(states)[1],
        )
        hot.sweep = lambda states, *more: (sweep(states, *more), hot.evaluate(states)[1])[1]
        return hot

    if broken:
        monkeypatch.setattr(CpuMachine, "tempered", swapping_on_scaled_energies)
    model = random_model(SHAPES[kind], 2, deviation=1.5)
    method = trainer_at(model, tmp_path, method="pt", temperatures=4).method
    advanced(method, 8)
    rungs = (Rbm(model.shape, model.values * level / 3) for level in (1, 2, 3))
    verdicts = [fits(rung, method.ladder.population(n).states) for n, rung in enumerate(rungs, 1)]
    assert all(verdicts) != broken


def test_even_swap_rates_are_a_fixed_point_and_a_poor_link_shrinks():
    betas = np.array([0, 0.1, 0.4, 1])
    np.testing.assert_allclose(equalised(betas, np.full(3, 0.3)), betas)
    moved = equalised(betas, np.array([0.9, 0.9, 0.0]))
    np.testing.assert_allclose(moved, [0, 0.31, 0.58, 1], atol=1e-3)


def test_automatic_temperatures_equalise_the_swap_rates(tmp_path):
    options = {"hidden": 6, "chains": 64, "batch": 64, "rounds": 1, "holdout": 0, "audit": "off"}
    spreads = {}
    for betas in ("auto", "even"):
        run = ptt_dist.train(
            "builtin:modes,rows=400", tmp_path / betas, method="pt", temperatures=4, betas=betas,
            updates=450, decay=0.8, lr=0.2, threads=1, **options,
        )  # fmt: skip
        spreads[betas] = np.ptp(run.metrics()[-1]["acceptances"])
    assert spreads["auto"] < 0.06 and spreads["even"] > 0.2


@pytest.mark.parametrize(
    ("schedule", "decay", "scales"),
    [
        ("constant", 0.5, [1, 1, 1, 1]),
        ("linear", 1, [1, 0.75, 0.5, 0.25]),
        ("linear", 0.5, [1, 1, 1, 0.5]),
        ("1/t", 1, [1, 1 / 2, 1 / 3, 1 / 4]),
        ("1/t", 0.5, [1, 1, 2 / 3, 2 / 4]),
    ],
)
def test_schedules(schedule, decay, scales):
    settings = Settings(schedule=schedule, decay=decay, updates=4)
    assert [step_scale(update, settings) for update in range(4)] == pytest.approx(scales)


def test_the_four_modes_are_far_apart_and_noisy_as_asked():
    family = generate_modes(noise=0.1)
    modes = family.profiles.argmax(2)
    distances = (modes[:, None] != modes).sum(2)[np.triu_indices(4, 1)]
    assert distances.min() == 10 and np.bincount(family.labels).tolist() == [2500] * 4
    flipped = family.table.rows != modes[family.labels]
    assert abs(flipped.mean() - 0.1) < 4 * math.sqrt(0.09 / flipped.size)


def test_overfitting_is_announced_and_can_end_the_run(tmp_path, caplog):
    """Twenty rows of noise can only be learned by heart."""
    train, test = np.split(np.random.default_rng(0).integers(2, size=(220, 16)), [20])
    options = {"hidden": 12, "chains": 128, "batch": 20, "reservoir": 2048, "lr": 0.2, "threads": 1}
    options |= {"test": test, "updates": 5000, "log_every": 5, "overfit": "stop", "audit": "off"}
    run = ptt_dist.train(train, tmp_path, **options)
    (event,) = (line for line in run.metrics() if line["event"] == "overfit")
    last, best = run.evaluate(), run.evaluate(best=True)
    assert last.finished and best.updates == event["best_update"] < last.updates == event["update"]
    assert best.exact_log_likelihood > last.exact_log_likelihood + 0.1
    (rough,) = (s for s in run.metrics() if s["event"] == "score" and s["update"] == best.updates)
    assert abs(best.log_z - best.exact_log_z) <= 4 * best.log_z_error < 2 * rough["log_z_error"]
    assert run.evaluate(best=True, ladder="saved") == best
    assert "overfits" in caplog.text and "--best" in caplog.text
    assert ptt_dist.train(train, tmp_path, **options).evaluate() == last
