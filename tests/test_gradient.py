"""The gradient against the derivative of the exact likelihood, and each part of the optimiser."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import SHAPES, all_states, random_model, random_states, solo_team

from ptt_dist.data.alphabet import BINARY, PROTEIN
from ptt_dist.data.generate import generate_family
from ptt_dist.data.weighted import WeightedRows
from ptt_dist.model.exact import Enumeration, energies
from ptt_dist.model.rbm import Rbm, Shape
from ptt_dist.sampling.chains import Chains
from ptt_dist.training.gradient import GradientSums
from ptt_dist.training.minibatch import Minibatches, minibatch_indices
from ptt_dist.training.optimiser import Gradient, Optimiser, describe_data, step_scale
from ptt_dist.training.settings import Settings

SHAPE = Shape((12,), 5)


@pytest.mark.parametrize("batch", [60_000, 200])
@pytest.mark.parametrize("kind", SHAPES)
def test_the_gradient_is_that_of_the_exact_likelihood(kind, batch):
    shape, team, count = SHAPES[kind], solo_team(), 60_000
    model, data = random_model(shape, 0), random_states(shape, 200, 1)
    values = model.values.clone().requires_grad_()
    log_z = (-energies(Rbm(shape, values), all_states(shape))).logsumexp(0)
    (-energies(Rbm(shape, values), data).mean() - log_z).backward()

    machine, sums = model.prepare(team.kernels), GradientSums(team, shape, batch, count)
    samples = torch.from_numpy(Enumeration(model).sample(count, 0))
    sums.begin(
        machine, Minibatches(team, WeightedRows(data.numpy())).draw(batch, slice(0, batch), 3)
    )
    sums.subtract(machine, Chains.of(machine, samples, torch.zeros(count)))
    gradient = sums.gradient(torch.empty(shape.size))
    tolerance = 4.5 * 0.5 / count**0.5  # Every statistic lies in [0, 1].
    torch.testing.assert_close(gradient.values, values.grad, rtol=0, atol=tolerance)
    assert values.grad.abs().max() > 10 * tolerance


@given(st.integers(1, 5000), st.integers(1, 300), st.integers(-(2**63), 2**63 - 1))
def test_a_minibatch_covers_the_rows_evenly_on_any_split(rows, batch, key):
    whole = minibatch_indices(WeightedRows(np.zeros((rows, 1))), batch, slice(0, batch), key)
    parts = [
        minibatch_indices(WeightedRows(np.zeros((rows, 1))), batch, s, key)
        for s in (slice(0, batch // 3), slice(batch // 3, batch))
    ]
    assert np.array_equal(whole, np.concatenate(parts))
    assert whole.min() >= 0 and whole.max() < rows
    assert np.abs(whole - np.arange(batch) * rows / batch).max() <= rows / batch + 1


def plain_settings(**changes):
    return Settings(**{"centre": False, "l2": 0.0, "momentum": 0.0, **changes})


def one_step(settings, data, model, gradient, hidden_means):
    out = gradient.clone()
    optimiser = Optimiser(settings, data, torch.zeros(SHAPE.size))
    optimiser.condition(model, Gradient(out, hidden_means))
    optimiser.step(out, 1.0)
    return out


def test_momentum_and_l2_are_pytorchs_nesterov():
    model, settings = random_model(SHAPE, 0), plain_settings(momentum=0.9, l2=0.1)
    ours = Optimiser(settings, {"means": np.zeros(12)}, torch.zeros(SHAPE.size))
    parts = [part.clone() for part in SHAPE.split(model.values)]
    groups = [{"params": parts[:1], "weight_decay": 0.1}, {"params": parts[1:]}]
    theirs = torch.optim.SGD(groups, 0.05, momentum=0.9, nesterov=True, maximize=True)
    for seed in range(5):
        gradient = random_model(SHAPE, seed + 1).values
        for part, piece in zip(parts, SHAPE.split(gradient), strict=True):
            part.grad = piece.clone()
        theirs.step()
        ours.condition(model, Gradient(gradient, torch.zeros(5)))
        ours.step(gradient, 0.05)
        model = Rbm(SHAPE, model.values + gradient)
    torch.testing.assert_close(model.values, torch.cat([part.flatten() for part in parts]))


def test_centring_and_shrinking_are_a_gradient_step_in_other_coordinates():
    generator = np.random.default_rng(0)
    directions, kept = np.linalg.qr(generator.normal(size=(12, 2)))[0], np.array([0.1, 0.5])
    means, hidden_means = torch.rand(12), torch.rand(5)
    root = torch.tensor(np.eye(12) - directions * (1 - kept**0.5) @ directions.T).float()

    def parameters(coordinates):
        weights, visible, hidden = SHAPE.split(coordinates)
        weights, visible = root @ weights, root @ visible
        return torch.cat(
            [weights.flatten(), visible - weights @ hidden_means, hidden - means @ weights]
        )

    jacobian = torch.autograd.functional.jacobian(parameters, torch.zeros(SHAPE.size))
    gradient = random_model(SHAPE, 1).values
    data = {"means": means.numpy(), "directions": directions, "kept": kept}
    step = one_step(
        plain_settings(centre=True), data, random_model(SHAPE, 0), gradient, hidden_means
    )
    torch.testing.assert_close(step, jacobian @ jacobian.T @ gradient, rtol=0, atol=1e-4)


def test_the_directions_adapt_to_the_data():
    family = generate_family(rows=600, columns=40, alphabet=PROTEIN).table.rows
    kept = describe_data(WeightedRows(family), PROTEIN, Settings())["kept"]
    assert 3 <= len(kept) <= 32 and kept[0] < 0.3 and (kept <= 1).all()
    assert len(describe_data(WeightedRows(family[:9]), PROTEIN, Settings())["kept"]) <= 2
    assert "kept" not in describe_data(WeightedRows(family), PROTEIN, Settings(shrink=0))
    assert "kept" not in describe_data(
        WeightedRows(np.ones((50, 20), np.uint8)), BINARY, Settings()
    )


def test_the_step_falls_over_the_last_updates():
    scales = [step_scale(update, Settings(updates=100)) for update in (0, 70, 85, 99)]
    assert scales == pytest.approx([1, 1, 0.5, 1 / 30])
    assert step_scale(99, Settings(updates=100, decay=0)) == 1
