"""Train Restricted Boltzmann Machines by Parallel Trajectory Tempering.

What `__all__` lists is public; the rest of the package is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ptt_dist.errors import InputError, PttError, Stopped

if TYPE_CHECKING:
    from ptt_dist.analysis.run import Evaluation, Run
    from ptt_dist.api import train
    from ptt_dist.training.loop import Progress

__all__ = ["Evaluation", "InputError", "Progress", "PttError", "Run", "Stopped", "train"]

# Loaded on first use, so that `--help` does not wait for torch.
_HOMES = {
    "Evaluation": "analysis.run",
    "Progress": "training.loop",
    "Run": "analysis.run",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ptt_dist' has no attribute {name!r}")
    return getattr(import_module(f"ptt_dist.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
