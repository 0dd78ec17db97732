"""The fast kernels against the reference, and both against enumeration."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tiny import CPU, FALSE_ALARM, SHAPES, fits, random_model, random_states

from ptt_dist.errors import InputError, PttError
from ptt_dist.kernels import counters, interface
from ptt_dist.kernels.choice import choose_kernels
from ptt_dist.kernels.cpu import backend
from ptt_dist.kernels.interface import MEAN_SCALE, Mixture, round_weights
from ptt_dist.model.exact import Enumeration, energies
from ptt_dist.model.rbm import Rbm, Shape
from ptt_dist.training import settings

REFERENCE = choose_kernels(CPU, 1, "reference")
FAST = ["int16", "float32", "lookup"]
keys = st.integers(-(2**63), 2**63 - 1)
shapes = st.builds(
    lambda sites, q, hidden: Shape((sites, q) if q > 1 else (sites,), hidden),
    st.integers(1, 220),
    st.sampled_from([1, 1, 2, 5, 21]),
    st.integers(1, 150),
)


def run_all(kernels, model, states, key, first=0, sweeps=1, flip=True):
    machine, states = model.prepare(kernels), states.clone()
    fields, energy = machine.evaluate(states)
    sums = torch.zeros(model.shape.size, dtype=torch.int32)
    machine.add_statistics(states, fields, -1, sums)
    before = fields[:, : model.shape.hidden].clone()
    generator = torch.Generator().manual_seed(0)
    means = torch.randint(257, (70, model.shape.hidden), generator=generator).double() / 256
    mixture = Mixture(0.8, means, torch.linspace(-5, model.shape.hidden / 3, 70).double())
    mixed = machine.mixed_energy(fields, energy, mixture)
    if flip:
        machine.offer_flip(fields, key % model.shape.hidden, counters.derive(key, 9), first)
    after = machine.sweep(states, fields, key, first, sweeps)
    again = machine.evaluate(states)
    assert torch.equal(fields, again[0]) and torch.equal(after, again[1])
    return {
        "fields": before,
        "energy": energy,
        "sums": sums,
        "states": states,
        "after": after,
        "mixed": mixed,
    }


@pytest.mark.parametrize("arithmetic", FAST)
@given(shape=shapes, count=st.integers(1, 130), key=keys, first=st.integers(0, 2**31))
def test_fast_kernels_agree_with_the_reference(arithmetic, shape, count, key, first):
    model, states = random_model(shape, count, 0.3), random_states(shape, count, 1)
    fast = run_all(choose_kernels(CPU, 1, arithmetic), model, states, key, first)
    slow = run_all(REFERENCE, model, states, key, first)
    assert torch.equal(fast["fields"], slow["fields"])
    torch.testing.assert_close(fast["energy"], slow["energy"], rtol=0, atol=1e-4)
    torch.testing.assert_close(fast["mixed"], slow["mixed"], rtol=0, atol=5e-4)
    assert (fast["sums"] - slow["sums"]).abs().max() <= 1 + count // 20  # Ties in rounding.
    # A draw differs only if its number falls within float32's error of the threshold.
    assert (fast["states"] != slow["states"]).any(1).sum() <= 1


@pytest.mark.parametrize("hidden", [49, 64, 100, 210])
def test_sparse_rows_give_the_same_fields(hidden):
    model = random_model(Shape((333,), hidden), 0, 0.1)
    model.visible_bias.sub_(4)
    states = (torch.rand(130, 333, generator=torch.Generator().manual_seed(0)) < 0.1).byte()
    states[1], states[2] = 0, 1
    fast, slow = (
        run_all(kernels, model, states, 3) for kernels in (choose_kernels(CPU, 1), REFERENCE)
    )
    assert torch.equal(fast["fields"], slow["fields"])
    assert (fast["states"] != slow["states"]).any(1).sum() <= 1


@pytest.mark.parametrize("name", ["reference", *FAST])
@pytest.mark.parametrize("shape", [Shape((1500,), 1100), Shape((40, 3), 1100)])
def test_sums_too_large_for_float32_stay_exact(name, shape):
    model = Rbm(shape, torch.full((shape.size,), 32639 * 2.0**-13))
    states = torch.ones(1100, shape.sites, dtype=torch.uint8)
    result = run_all(choose_kernels(CPU, 1, name), model, states, 0)
    assert (result["fields"] == 32639 * shape.sites).all()
    assert result["sums"].min() == -1100 * MEAN_SCALE
    assert result["states"].max() > 0 and torch.isfinite(result["after"]).all()


@pytest.mark.parametrize("name", ["reference", *FAST])
@given(shape=shapes, cut=st.integers(1, 119), key=keys)
def test_results_ignore_how_chains_are_split(name, shape, cut, key):
    kernels = choose_kernels(CPU, 1, name)
    model, states = random_model(shape, cut, 0.3), random_states(shape, 120, 2)
    whole = run_all(kernels, model, states, key, 5, 2)
    head = run_all(kernels, model, states[:cut], key, 5, 2)
    tail = run_all(kernels, model, states[cut:], key, 5 + cut, 2)
    for part, value in whole.items():
        joined = head[part] + tail[part] if part == "sums" else torch.cat([head[part], tail[part]])
        assert torch.equal(value, joined), part


@pytest.mark.parametrize("shape", [Shape((301,), 210), Shape((70, 21), 210)])
def test_threads_and_arithmetic_change_no_bit(shape):
    model, states = random_model(shape, 0, 0.1), random_states(shape, 1100, 0)
    choices = (1, "int16"), (3, "int16"), (2, "float32"), (2, "lookup")
    first, *others = (run_all(choose_kernels(CPU, *c), model, states, 7, 0, 2) for c in choices)
    assert all(torch.equal(first[part], other[part]) for other in others for part in first)


@pytest.mark.parametrize("name", ["reference", *FAST])
@pytest.mark.parametrize("kind", SHAPES)
def test_sweeps_reach_the_exact_distribution(name, kind):
    model = random_model(SHAPES[kind], 3)
    start = torch.zeros(40_000, model.shape.sites, dtype=torch.uint8)
    result = run_all(choose_kernels(CPU, 1, name), model, start, 11, sweeps=25, flip=False)
    assert fits(model, result["states"])
    assert not fits(Rbm(model.shape, model.values * 1.1), result["states"])  # The test has power.
    torch.testing.assert_close(
        result["after"], energies(model, result["states"]), rtol=0, atol=1e-5
    )


@pytest.mark.parametrize("name", ["reference", *FAST])
@pytest.mark.parametrize("kind", SHAPES)
def test_flips_keep_the_exact_distribution(name, kind):
    model = random_model(SHAPES[kind], 4, 1.2)
    states = torch.from_numpy(Enumeration(model).sample(40_000, 0))
    for key in range(6):
        states = run_all(choose_kernels(CPU, 1, name), model, states, key)["states"]
    assert fits(model, states)


@pytest.mark.parametrize("flip", [False, True])
def test_only_flips_move_a_strong_unit(flip):
    """One hidden unit ties 40 sites together. Its two states have the same mass."""
    arrays = {"weights": np.full((40, 1), 6.0), "visible_bias": np.full(40, -3.0)}
    model = Rbm.from_arrays({**arrays, "hidden_bias": [-120.0]})
    start = torch.zeros(100, 40, dtype=torch.uint8)
    states = run_all(choose_kernels(CPU, 1), model, start, 0, sweeps=20, flip=flip)["states"]
    assert ((states.sum(1) > 20) == flip).all()


@given(st.floats(1e-12, 1e6), st.integers(0, 99))
def test_rounding_is_fine_and_final(deviation, seed):
    weights = torch.randn(30, 7, generator=torch.Generator().manual_seed(seed)) * deviation
    rounded = round_weights(weights)
    assert (rounded - weights).abs().max() <= max(weights.abs().max() / 32_000, 2.0**-21)
    assert torch.equal(round_weights(rounded), rounded)


@given(keys, st.integers(0, 2**40))
def test_every_backend_has_the_same_random_numbers(key, first):
    expected = [counters.derive(key, first + chain) for chain in range(5)]
    assert counters.chain_keys(key, range(first, first + 5)).view("int64").tolist() == expected
    fast = choose_kernels(CPU, 1).uniform(key, first, 5)
    assert torch.equal(fast, REFERENCE.uniform(key, first, 5))


def test_neighbouring_counters_give_independent_uniform_numbers():
    draws = np.stack(
        [counters.unit_uniforms(counters.derive(0, step), range(400), 400) for step in range(8)]
    )
    assert draws.min() > 0 and draws.max() < 1
    cells = (draws * 16).astype(int)
    for axis in range(3):
        for lag in (1, 2, 4):
            moved = np.moveaxis(cells, axis, 0)
            pairs = moved.reshape(-1, 2, lag, *moved.shape[1:])
            counts = np.bincount((pairs[:, 0] * 16 + pairs[:, 1]).ravel(), minlength=256)
            assert stats.chisquare(counts).pvalue > FALSE_ALARM


def test_an_inexact_product_is_never_chosen(monkeypatch):
    product, broken = backend.lookup.product, {np.int32}

    def faulty(left, *arguments):
        product(left, *arguments)
        arguments[3][0, 0] += left.dtype.type in broken

    monkeypatch.setattr(backend.lookup, "product", faulty)
    choose = backend.fastest_exact_arithmetic.__wrapped__
    assert choose() == "float32"
    broken.add(np.float32)
    with pytest.raises(PttError, match="kernels=reference"):
        choose()


def test_a_processor_without_avx512_gives_the_same_bits(tmp_path):
    if "avx2" not in torch.backends.cpu.get_cpu_capability().lower().replace("512", "2"):
        pytest.skip("needs an x86 processor with AVX2")
    script = (
        "import hashlib; from test_kernels import *\n"
        "for shape in Shape((203,), 70), Shape((19, 21), 70):\n"
        "    chains = random_model(shape, 0, 0.3), random_states(shape, 99, 0)\n"
        "    result = run_all(choose_kernels(CPU, 1), *chains, 5, 0, 3)\n"
        "    print([hashlib.sha1(t.numpy().tobytes()).hexdigest() for t in result.values()])"
    )
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    here, there = (
        subprocess.check_output(
            [sys.executable, "-c", script],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **extra},
        )
        for extra in ({}, {**older, "NUMBA_CACHE_DIR": str(tmp_path)})
    )
    assert here == there and len(here) > 400


def test_the_reference_never_leaves_its_device():
    """Reading a value of a meta tensor on the host raises."""
    meta, model = torch.device("meta"), random_model(SHAPES["potts"], 0)
    machine = model.prepare(choose_kernels(meta, 1))
    states = torch.zeros(4, 3, dtype=torch.uint8, device=meta)
    fields, _ = machine.evaluate(states)
    machine.add_statistics(states, fields, 1, torch.zeros(model.shape.size, device=meta).int())
    assert machine.sweep(states, fields, 1, 0, 2).device == meta
    with pytest.raises(InputError, match="processors only"):
        choose_kernels(meta, 1, "int16")


def test_settings_stop_before_the_integer_sums_overflow():
    assert settings.MAX_ROWS == interface.MAX_ROWS
