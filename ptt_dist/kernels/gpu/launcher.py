"""Launches Triton kernels at a third of the usual cost on the host, which bounds small models."""

from typing import Any

import torch


class Launcher:
    """Triton inspects every argument of every launch to choose a binary; here the first one does.

    That is sound because an argument whose value or alignment varies is listed under
    `do_not_specialize`, which tests/compile_gpu_kernels.py verifies.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._binaries: dict[tuple[Any, ...], Any] = {}

    def __call__(
        self,
        kernel: Any,
        grid: tuple[int, int, int],
        arguments: tuple[Any, ...],
        constants: tuple[Any, ...],
        types: tuple[torch.dtype, ...] = (),
        **options: int,
    ) -> None:
        """`types` are those of the tensors, where they vary."""
        index = self._device.index
        if index is not None and index != torch.cuda.current_device():
            with torch.cuda.device(index):  # Triton launches there, wherever its arguments lie.
                return self(kernel, grid, arguments, constants, types, **options)
        variant = id(kernel), constants, types
        if (binary := self._binaries.get(variant)) is None:  # As always in Triton's interpreter.
            self._binaries[variant] = kernel[grid](*arguments, *constants, **options)
        else:
            binary[grid](*arguments, *constants)
