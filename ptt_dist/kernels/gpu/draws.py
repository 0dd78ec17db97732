"""The random numbers of `kernels.counters`, bit for bit, and the draws made from them."""

import triton
import triton.language as tl

from ptt_dist.kernels import counters
from ptt_dist.kernels.gpu.product import tile

KEY_STEP = tl.constexpr(counters.KEY_STEP)
KEY_MIX_1 = tl.constexpr(counters.KEY_MIX_1)
KEY_MIX_2 = tl.constexpr(counters.KEY_MIX_2)
UNIT_STEP = tl.constexpr(counters.UNIT_STEP)
UNIT_MIX_1 = tl.constexpr(counters.UNIT_MIX_1)
UNIT_MIX_2 = tl.constexpr(counters.UNIT_MIX_2)
# Triton would otherwise compile again for an integer that is 1 or a multiple of 16, and for a
# pointer that is not aligned. These arguments take any value; padded sizes are never listed.
COUNTERS = ["key", "first", "chains"]


@triton.jit
def chain_keys(key: tl.tensor, chain: tl.tensor) -> tl.tensor:
    x = (chain + 1).to(tl.uint64) * KEY_STEP + key.to(tl.uint64)
    x = (x ^ (x >> 30)) * KEY_MIX_1
    x = (x ^ (x >> 27)) * KEY_MIX_2
    return x ^ (x >> 31)


@triton.jit
def chain_uniforms(key: tl.tensor, chain: tl.tensor) -> tl.tensor:
    return ((chain_keys(key, chain) >> 12).to(tl.float64) + 0.5) * 2.0**-52


@triton.jit
def softplus(x: tl.tensor) -> tl.tensor:
    return tl.where(x > 0, x, 0.0) + tl.log(1 + tl.exp(-tl.abs(x)))


@triton.jit
def unit_uniforms(key: tl.tensor, chain: tl.tensor, unit: tl.tensor) -> tl.tensor:
    """(chains, units) float32 in (0, 1), for vectors of global chains and of units."""
    keys = chain_keys(key, chain)
    low, high = keys.to(tl.uint32)[:, None], (keys >> 32).to(tl.uint32)[:, None]
    x = unit.to(tl.uint32)[None, :] * UNIT_STEP + low
    x = (x ^ (x >> 16)) * UNIT_MIX_1
    x = (x ^ (x >> 15) ^ high) * UNIT_MIX_2
    return ((x >> 9).to(tl.float32) + 0.5) * 2.0**-23


@triton.jit
def means(fields: tl.tensor, step: tl.tensor, bias: tl.tensor) -> tl.tensor:
    """The probabilities that binary units are on, from (chains, units) fields."""
    return 1 / (1 + tl.exp(-(fields.to(tl.float32) * step + bias[None, :])))


@triton.jit
def pick_letters(logits: tl.tensor, uniform: tl.tensor) -> tl.tensor:
    """Invert the softmax's cumulative sum over the last axis of (chains, sites, letters)."""
    # Integer masses add up alike in any order; 254 letters of at most 2^23 stay within int32.
    relative = tl.exp(logits - tl.max(logits, 2)[:, :, None])
    mass = (relative * 2.0**23 + 0.5).to(tl.int32)
    threshold = uniform * tl.sum(mass, 2).to(tl.float32)
    return tl.sum((tl.cumsum(mass, 2).to(tl.float32) < threshold[:, :, None]).to(tl.int32), 2)


@triton.jit(do_not_specialize=COUNTERS)
def fill_uniform(
    out: tl.tensor, key: tl.int64, first: tl.int64, chains: tl.int64, BLOCK: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + row, chain_uniforms(key, first + row), row < chains)


@triton.jit(do_not_specialize=[*COUNTERS, "stride", "units"])
def fill_unit_uniforms(
    out: tl.tensor,
    key: tl.int64,
    first: tl.int64,
    stride: tl.int64,
    chains: tl.int64,
    units: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    row, unit = tile(units, BLOCK, BLOCK)
    inside = (row < chains)[:, None] & (unit < units)[None, :]
    numbers = unit_uniforms(key, first + row * stride, unit)
    tl.store(out + row[:, None] * units + unit[None, :], numbers, inside)
