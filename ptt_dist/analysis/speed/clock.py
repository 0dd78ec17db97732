"""Timing short tasks, and naming the machine that they ran on."""

import platform
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

Task = Callable[[], object]


def wait_for(device: torch.device) -> None:
    """A GPU returns before its work is done, so no clock is read without this."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def seconds_of(task: Task, device: torch.device, budget: float) -> float:
    """The median time of `task`, repeated for `budget` seconds after one call that loads it."""
    task()
    wait_for(device)
    times: list[float] = []
    calls, end = 1, time.perf_counter() + budget
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(calls):
            task()
        wait_for(device)
        elapsed = time.perf_counter() - start
        times.append(elapsed / calls)
        if elapsed < budget / 20:  # Longer stretches hide the cost of waiting for the device.
            calls *= 2
    return statistics.median(times)


def processor_name(device: torch.device | None = None) -> str:
    if device is not None and device.type == "cuda":
        return torch.cuda.get_device_name(device)
    source = Path("/proc/cpuinfo")
    text = source.read_text() if source.exists() else ""
    model = re.search(r"^model name\s*: (.+)$", text, re.MULTILINE)
    name = model[1] if model else platform.processor() or platform.machine()
    return f"{name} with AVX-512 VNNI" if "avx512_vnni" in text else name
