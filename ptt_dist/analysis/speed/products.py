"""The bare matrix products of a sweep or an update, without draws: this machine's limit."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np
import torch

from ptt_dist.analysis.speed.clock import Task, seconds_of
from ptt_dist.model.rbm import Shape

Arithmetic = Literal["kernel", "int8", "float32"]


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


def _kernel(size: Product) -> Task:
    from ptt_dist.kernels.cpu.backend import bare_product, fastest_exact_arithmetic

    bits = np.random.default_rng(0).integers(2, size=(size.rows, size.depth), dtype=np.int16)
    integers = np.ones((size.depth, size.columns), np.int16)
    return bare_product(fastest_exact_arithmetic(), bits, integers)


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
