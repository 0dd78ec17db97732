"""Picks the backend for a device."""

from typing import Literal

import torch

from ptt_dist.errors import InputError
from ptt_dist.kernels.interface import Kernels
from ptt_dist.kernels.reference import ReferenceKernels

KernelChoice = Literal["auto", "reference", "int16", "float32", "lookup"]


def choose_kernels(device: torch.device, threads: int, choice: KernelChoice = "auto") -> Kernels:
    """The fastest backend that passes its start-up check, unless `choice` names one."""
    if device.type == "cpu" and choice != "reference":
        from ptt_dist.kernels.cpu.backend import CpuKernels

        return CpuKernels(threads, None if choice == "auto" else choice)
    if choice not in ("auto", "reference"):
        raise InputError(
            f"kernels={choice} runs on processors only, but the device is {device}. "
            "Use kernels=auto, or --device cpu."
        )
    if device.type == "cuda" and choice == "auto":
        from ptt_dist.kernels.gpu.selfcheck import checked_gpu_kernels

        return checked_gpu_kernels(device)
    return ReferenceKernels(device)
