"""Enumeration, the judge of everything else, against a sum over every (v, h)."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from tiny import all_states, fits, random_model

from ptt_dist.model.exact import Enumeration, independent_log_z, is_enumerable
from ptt_dist.model.rbm import Rbm, Shape

small_shapes = st.builds(
    lambda sites, q, hidden: Shape((sites, q) if q > 1 else (sites,), hidden),
    st.integers(1, 4),
    st.integers(1, 3),
    st.integers(1, 7),
)


def joint_log_weights(model):
    """(visible states, hidden states), straight from the definition."""
    arrays, states = model.arrays(), all_states(model.shape).numpy()
    units = states if model.shape.is_binary else np.eye(model.shape.visible[1])[states]
    units = units.reshape(len(states), -1).astype(float)
    hidden = np.array(list(itertools.product([0.0, 1.0], repeat=model.shape.hidden)))
    pairs = units @ arrays["weights"].reshape(units.shape[1], -1) @ hidden.T
    return (
        pairs + (units @ arrays["visible_bias"].ravel())[:, None] + hidden @ arrays["hidden_bias"]
    )


@given(small_shapes, st.integers(0, 999), st.sampled_from([0.1, 2.0, 30.0]))
def test_log_z_and_likelihood(shape, seed, deviation):
    model = random_model(shape, seed, deviation)
    joint, exact = joint_log_weights(model), Enumeration(model)
    assert exact.log_z == pytest.approx(logsumexp(joint), abs=1e-9)
    expected = logsumexp(joint, 1).mean() - logsumexp(joint)
    assert exact.log_likelihood(all_states(shape).numpy()) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "shape", [Shape((6,), 2), Shape((3,), 9), Shape((4, 3), 2), Shape((2, 3), 9)]
)
def test_samples_from_either_layer(shape):
    model = random_model(shape, 1, 0.6)
    samples = Enumeration(model).sample(30_000, 0)
    assert fits(model, samples)
    assert not fits(Rbm(shape, model.values * 1.15), samples)


@pytest.mark.parametrize("visible", [(4,), (2, 2)])
def test_independent_sites_have_their_frequencies(visible):
    shape, frequencies = Shape(visible, 3), np.array([0.1, 0.9, 0.3, 0.7])
    model = Rbm.independent(shape, frequencies)
    assert independent_log_z(model) == pytest.approx(Enumeration(model).log_z)
    ones = Enumeration(model).sample(20_000, 0).mean(0)
    expected = frequencies if shape.is_binary else frequencies[1::2]
    np.testing.assert_allclose(ones, expected, atol=4 * np.sqrt(0.25 / 20_000))


def test_only_a_small_layer_is_enumerated():
    assert is_enumerable(Shape((202, 21), 16)) and is_enumerable(Shape((16,), 1000))
    assert not is_enumerable(Shape((805,), 100)) and not is_enumerable(Shape((5, 21), 60_000))


def test_published_models(shared_data):
    for line in (shared_data / "models" / "expected.tsv").read_text().splitlines()[1:3]:
        name, _, _, exact, *_ = line.split("\t")
        model = Rbm.from_arrays(np.load(shared_data / "models" / name))
        assert Enumeration(model).log_z == pytest.approx(float(exact), abs=0.006)
