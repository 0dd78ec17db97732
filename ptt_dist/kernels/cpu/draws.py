"""Random draws of 16 units at once. The numbers are those of `counters`."""

from typing import Any

import numpy as np

from ptt_dist.kernels.counters import (
    KEY_MIX_1,
    KEY_MIX_2,
    KEY_STEP,
    UNIT_MIX_1,
    UNIT_MIX_2,
    UNIT_STEP,
)
from ptt_dist.kernels.cpu.simd import (
    LANES,
    exp,
    exp_bounded,
    fma,
    inlined,
    kernel,
    lane_numbers,
    load,
    maximum,
    reinterpret,
    store,
    store_first,
    to_floats,
    zero_ints,
)

_STEP, _MIX_1, _MIX_2 = np.uint64(KEY_STEP), np.uint64(KEY_MIX_1), np.uint64(KEY_MIX_2)


@inlined
def derive(key: int, index: int) -> Any:
    x = np.uint64(key) + np.uint64(index + 1) * _STEP
    x = (x ^ (x >> np.uint64(30))) * _MIX_1
    x = (x ^ (x >> np.uint64(27))) * _MIX_2
    return np.int64(x ^ (x >> np.uint64(31)))


@inlined
def chain_uniform(key: int, chain: int) -> Any:
    return ((np.uint64(derive(key, chain)) >> np.uint64(12)) + 0.5) * 2.0**-52


@kernel
def fill_uniform(key: int, first: int, out: Any) -> None:
    for row in range(len(out)):
        out[row] = chain_uniform(key, first + row)


@inlined
def uniforms(chain_key: int, first_unit: int) -> Any:
    x = lane_numbers() * UNIT_STEP + (first_unit * UNIT_STEP + chain_key)
    x = (x ^ (x >> 16)) * UNIT_MIX_1
    x = (x ^ (x >> 15) ^ (chain_key >> 32)) * UNIT_MIX_2
    return reinterpret((x >> 9) | 0x3F800000) - (1.0 - 2.0**-24)


@kernel
def fill_unit_uniforms(key: int, first: int, stride: int, out: Any) -> None:
    units = out.shape[1]
    for row in range(len(out)):
        chain_key = derive(key, first + row * stride)
        for unit in range(0, units, LANES):
            store_first(
                out, row * units + unit, reinterpret(uniforms(chain_key, unit)), units - unit
            )


@inlined
def odds_against(fields: Any, step: float, bias: Any) -> Any:
    """P(0) / P(1) for binary units."""
    return exp(fma(to_floats(fields), -step, bias * -1.0))


@inlined
def draw_bits(fields: Any, step: float, bias: Any, uniform: Any) -> Any:
    return fma(uniform, odds_against(fields, step, bias), uniform) < 1.0


@inlined
def logits_of_letters(
    fields: Any, at: int, step: float, biases: Any, bias_at: int, letters: int
) -> Any:
    """Overwrite one vector of `fields` per letter with its logits' bits; return their maximum."""
    top = to_floats(zero_ints()) - 3e38
    for letter in range(0, letters * LANES, LANES):
        logits = fma(to_floats(load(fields, at + letter)), step, load(biases, bias_at + letter))
        store(fields, at + letter, reinterpret(logits))
        top = maximum(top, logits)
    return top


@inlined
def draw_letters(
    fields: Any, at: int, step: float, biases: Any, bias_at: int, letters: int, uniform: Any
) -> Any:
    """Softmax draws for 16 sites from one vector of `fields` per letter, which are overwritten."""
    top = logits_of_letters(fields, at, step, biases, bias_at, letters)
    total = to_floats(zero_ints())
    for letter in range(0, letters * LANES, LANES):
        total = total + exp_bounded(maximum(reinterpret(load(fields, at + letter)) - top, -80.0))
        store(fields, at + letter, reinterpret(total))
    target, drawn = uniform * total, zero_ints()
    for letter in range(0, (letters - 1) * LANES, LANES):
        drawn = drawn + (reinterpret(load(fields, at + letter)) < target)
    return drawn
