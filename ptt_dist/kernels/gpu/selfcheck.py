"""Compares the Triton backend with the reference at start-up, and falls back if they differ."""

import logging

import torch
from torch import Tensor

from ptt_dist.kernels.counters import unit_uniforms
from ptt_dist.kernels.interface import Kernels, Mixture
from ptt_dist.kernels.reference import ReferenceKernels

# Several tiles along each axis and a ragged last one. 21 letters compile the proteins' binaries.
SHAPES = ((300, 140), (70, 21, 140))
CHAINS = 140
KEY, FIRST = -0x123456789ABCDEF, (1 << 32) + 5
ENERGY_TOLERANCE = 1e-4
# A number within float32's rounding of its threshold may fall either way; its chain then differs.
STRAY_CHAINS = 0.02


class Disagreement(Exception):
    """A backend's result is not the reference's."""


def _require(holds: bool | Tensor, what: str) -> None:
    if not holds:
        raise Disagreement(f"{what} differ from the PyTorch reference")


def compare_machine(kernels: Kernels, shape: tuple[int, ...], chains: int) -> None:
    """Check a random model with weights of `shape` against the reference on the processor."""
    generator, device, hidden = torch.Generator().manual_seed(0), kernels.device, shape[-1]
    parameters = [torch.randn(size, generator=generator) for size in (shape, shape[:-1], (hidden,))]
    parameters[0] *= 2 * max(shape[0], hidden) ** -0.5  # Few units saturate.
    letters = shape[1] if len(shape) == 3 else 2
    start = torch.randint(letters, (chains, shape[0]), generator=generator, dtype=torch.uint8)
    oracle = ReferenceKernels(torch.device("cpu")).prepare(*parameters)
    machine = kernels.prepare(*(tensor.to(device) for tensor in parameters))

    def compare_evaluation(states: Tensor, fields: Tensor, energy: Tensor) -> None:
        true_fields, true_energy = oracle.evaluate(states.cpu())
        _require(torch.equal(fields.cpu()[:, :hidden], true_fields), "fields")
        _require(((energy.cpu() - true_energy).abs() <= ENERGY_TOLERANCE).all(), "energies")

    states, true_fields = start.to(device, copy=True), oracle.evaluate(start)[0]
    fields, energy = machine.evaluate(states)
    compare_evaluation(states, fields, energy)

    true_sums = torch.full((sum(tensor.numel() for tensor in parameters),), 7, dtype=torch.int32)
    sums = true_sums.to(device, copy=True)
    machine.add_statistics(states, fields, -1, sums)
    oracle.add_statistics(start, true_fields, -1, true_sums)
    _require(((sums.cpu().long() - true_sums).abs() <= chains).all(), "gradient statistics")

    # Components that weigh about as much as the model itself.
    means, true_energy = (parameters[2] + torch.arange(3)[:, None]).sigmoid(), energy.cpu()
    log_weights = torch.nn.functional.softplus(parameters[2]).sum() + torch.arange(3).double()
    parts = (means * 256).round().double() / 256, log_weights
    mixed = machine.mixed_energy(fields, energy, Mixture(0.5, *(part.to(device) for part in parts)))
    true_mixed = oracle.mixed_energy(true_fields, true_energy, Mixture(0.5, *parts))
    _require(((mixed.cpu() - true_mixed).abs() <= ENERGY_TOLERANCE).all(), "mixed energies")

    machine.offer_flip(fields, hidden - 1, KEY, FIRST)
    oracle.offer_flip(true_fields, hidden - 1, KEY, FIRST)
    strays = (fields.cpu()[:, :hidden] != true_fields).any(1).sum()
    _require(strays <= STRAY_CHAINS * chains, "flips")

    energy = machine.sweep(states, fields, KEY, FIRST, 2)
    oracle.sweep(start, true_fields, KEY, FIRST, 2)
    _require((states.cpu() != start).any(1).sum() <= STRAY_CHAINS * chains, "draws")
    compare_evaluation(states, fields, energy)


def compare_swap(kernels: Kernels) -> None:
    """Check the two steps of a swap: its random numbers and its copy of rows."""
    uniform = kernels.uniform(KEY, FIRST, CHAINS)
    expected = ReferenceKernels(torch.device("cpu")).uniform(KEY, FIRST, CHAINS)
    _require(torch.equal(uniform.cpu(), expected), "random numbers")
    chains = range(FIRST, FIRST + CHAINS, 3)
    numbers = kernels.unit_uniforms(KEY, chains, 70).cpu()
    _require(torch.equal(numbers, unit_uniforms(KEY, chains, 70)), "random numbers")
    table = uniform[:, None] * torch.arange(255, device=kernels.device)
    sources = [table.to(torch.uint8), table[:, -1].long(), table.int(), uniform]  # As `Chains`.
    copies, true_copies = ([torch.ones_like(tensor) for tensor in sources] for _ in range(2))
    kernels.copy_rows(uniform < 0.5, sources, copies)
    ReferenceKernels(kernels.device).copy_rows(uniform < 0.5, sources, true_copies)
    _require(all(map(torch.equal, copies, true_copies)), "copied rows")


def checked_gpu_kernels(device: torch.device) -> Kernels:
    """The Triton backend if it works on `device`; otherwise, with a warning, the reference."""
    try:
        from ptt_dist.kernels.gpu.backend import TritonKernels

        kernels = TritonKernels(device)
        compare_swap(kernels)
        for shape in SHAPES:
            compare_machine(kernels, shape, CHAINS)
    except Exception as error:  # Triton, its compilers and the driver share no narrower type.
        logging.getLogger("ptt_dist").warning(
            "The Triton kernels failed their start-up check on %s, so the slower PyTorch path is "
            "used. They need Triton 3.6+, a C compiler and compute capability 8.0 or more; "
            "--set kernels=reference skips the check. The cause: %s: %s",
            device,
            type(error).__name__,
            error,
        )
        return ReferenceKernels(device)
    return kernels
