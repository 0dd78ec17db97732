"""The bare matrix products of a sweep or an update, without draws: this machine's limit."""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal, NamedTuple

import torch

from ptt_dist.analysis.speed.clock import Task, seconds_of
from ptt_dist.model.rbm import Shape

Arithmetic = Literal["kernel", "int8", "float32"]
_BLOCK_ROWS, _PANEL_VECTORS = 128, 3  # What one tile reuses stays in the cache.


class Product(NamedTuple):
    rows: int
    depth: int
    columns: int


class Products(NamedTuple):
    """Seconds of the three products that training needs."""

    to_hidden: float
    to_visible: float
    statistics: float

    @property
    def sweep(self) -> float:
        return self.to_hidden + self.to_visible

    def pcd_update(self, sweeps: int) -> float:
        """With a batch of as many rows as chains. The batch and the new model each need fields."""
        return sweeps * self.sweep + 2 * self.to_hidden + 2 * self.statistics


def _padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@cache
def _compiled_product() -> Callable[..., None]:
    from numba import njit

    from ptt_dist.kernels.cpu.product import TILE_ROWS, multiply
    from ptt_dist.kernels.cpu.simd import LANES

    def product(left: Any, packed: Any, out: Any) -> None:
        step = left.shape[1]
        for block in range(0, len(left), _BLOCK_ROWS):
            for first in range(0, len(packed), _PANEL_VECTORS):
                vectors = min(_PANEL_VECTORS, len(packed) - first)
                for row in range(block, min(block + _BLOCK_ROWS, len(left)), TILE_ROWS):
                    tile = out, 0, _PANEL_VECTORS * LANES  # Fused kernels never store more.
                    multiply(left, row * step, step, 1, packed, first, vectors, *tile)

    compiled: Callable[..., None] = njit(product)
    return compiled


def _kernel(size: Product) -> Task:
    from ptt_dist.kernels.cpu.backend import fastest_exact_arithmetic
    from ptt_dist.kernels.cpu.product import TILE_ROWS
    from ptt_dist.kernels.cpu.simd import LANES

    word = torch.int32 if fastest_exact_arithmetic() == "int16" else torch.float32
    depth = -(-size.depth // 2) if word == torch.int32 else size.depth
    left = torch.ones(_padded(size.rows, TILE_ROWS), depth, dtype=word).numpy()
    packed = torch.ones(-(-size.columns // LANES), depth, LANES, dtype=word).numpy()
    out = torch.empty(TILE_ROWS, _PANEL_VECTORS * LANES, dtype=torch.int32).numpy()
    product = _compiled_product()
    return lambda: product(left, packed, out)


def _limbs(size: Product, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Bits, and 16-bit weights as two int8 limbs side by side, in sizes that a GPU accepts."""
    rows, depth, columns = max(size.rows, 32), _padded(size.depth, 8), _padded(size.columns, 8)
    generator = torch.Generator().manual_seed(0)
    bits = torch.randint(2, (rows, depth), generator=generator, dtype=torch.int8)
    limbs = torch.randint(-128, 128, (2 * columns, depth), generator=generator, dtype=torch.int8)
    return bits.to(device), limbs.to(device).T


def _int8(size: Product, device: torch.device) -> Task:
    bits, limbs = _limbs(size, device)
    out = torch.empty(len(bits), limbs.shape[1], dtype=torch.int32, device=device)
    return lambda: torch._int_mm(bits, limbs, out=out)


@cache
def _int8_is_exact(device: torch.device) -> bool:
    """Without VNNI, torch's int8 product can saturate silently."""
    bits, limbs = _limbs(Product(64, 1024, 64), device)
    try:
        return torch.equal(torch._int_mm(bits, limbs).double(), bits.double() @ limbs.double())
    except RuntimeError:
        return False


def _float32(size: Product, device: torch.device) -> Task:
    left = torch.ones(size.rows, size.depth, device=device)
    right = torch.ones(size.depth, size.columns, device=device)
    out = torch.empty(size.rows, size.columns, device=device)
    return lambda: torch.mm(left, right, out=out)


def time_products(
    shape: Shape, chains: int, arithmetic: Arithmetic, device: torch.device, budget: float
) -> Products | None:
    """None where the arithmetic is missing or inexact. `kernel` is our own tile, on one thread.

    For q states, torch multiplies one-hot rows. Our kernels add one row of weights per site
    instead, so `kernel` counts a product with that many terms.
    """
    if (arithmetic == "kernel" and device.type != "cpu") or (
        arithmetic == "int8" and not _int8_is_exact(device)
    ):
        return None

    def seconds(size: Product) -> float:
        if arithmetic == "kernel":
            return seconds_of(_kernel(size), device, budget / 3)
        task = _int8(size, device) if arithmetic == "int8" else _float32(size, device)
        return seconds_of(task, device, budget / 3)

    terms = shape.sites if arithmetic == "kernel" else shape.units
    return Products(
        seconds(Product(chains, terms, shape.hidden)),
        seconds(Product(chains, shape.hidden, shape.units)),
        seconds(Product(terms, chains, shape.hidden)),
    )
