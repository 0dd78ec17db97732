"""Counter-based randomness: every number is a hash of where it is used, so no state is stored.

Keys are 64-bit and branch by `derive` (the finaliser of SplitMix64). The key of one chain then
gives each unit a number through a 32-bit hash, which is cheap in vector registers.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

KEY_STEP, KEY_MIX_1, KEY_MIX_2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
UNIT_STEP, UNIT_MIX_1, UNIT_MIX_2 = 0x9E3779B9, 0x21F0AAAD, 0x735A2D97
_MASK_64, _MASK_32 = (1 << 64) - 1, (1 << 32) - 1


def signed(value: int) -> int:
    """The int64 with the same low 64 bits."""
    return ((value + (1 << 63)) & _MASK_64) - (1 << 63)


def derive(key: int, *indices: int) -> int:
    """The key, an int64, of the branch that `indices` name under `key`."""
    for index in indices:
        x = (key + (index + 1) * KEY_STEP) & _MASK_64
        x = ((x ^ (x >> 30)) * KEY_MIX_1) & _MASK_64
        x = ((x ^ (x >> 27)) * KEY_MIX_2) & _MASK_64
        key = x ^ (x >> 31)
    return signed(key)


def chain_keys(key: int, chains: range) -> NDArray[np.uint64]:
    """`derive(key, chain)` for each of `chains`, without a sign."""
    x: NDArray[Any] = np.arange(chains.start + 1, chains.stop + 1, chains.step, np.uint64)
    x = x * np.uint64(KEY_STEP) + np.uint64(key & _MASK_64)
    x = (x ^ (x >> 30)) * np.uint64(KEY_MIX_1)
    x = (x ^ (x >> 27)) * np.uint64(KEY_MIX_2)
    return x ^ (x >> 31)


def chain_uniforms(key: int, first: int, count: int) -> NDArray[np.float64]:
    """(count,) numbers in (0, 1), from the top 52 bits of each chain's key."""
    return ((chain_keys(key, range(first, first + count)) >> 12) + 0.5) * 2.0**-52


def unit_uniforms(
    key: int, chains: range, units: int, device: torch.device | None = None
) -> Tensor:
    """(chains, units) float32 in (0, 1), on a grid of 2^23 points."""
    keys = torch.from_numpy(chain_keys(key, chains).view(np.int64)).to(device)[:, None]
    x = (torch.arange(units, device=device) * UNIT_STEP + (keys & _MASK_32)) & _MASK_32
    x = ((x ^ (x >> 16)) * UNIT_MIX_1) & _MASK_32
    x = ((x ^ (x >> 15) ^ ((keys >> 32) & _MASK_32)) * UNIT_MIX_2) & _MASK_32
    return ((x >> 9).float() + 0.5) * 2.0**-23


def permutation(key: int, count: int) -> NDArray[np.int64]:
    """A random order of `count` things."""
    return np.argsort(chain_keys(key, range(count)).view(np.int64))  # No two keys are equal.
