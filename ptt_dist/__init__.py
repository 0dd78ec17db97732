"""Train Restricted Boltzmann Machines by Parallel Trajectory Tempering.

What `__all__` lists is public; the rest of the package is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ptt_dist.errors import InputError, PttError, Stopped

if TYPE_CHECKING:
    from ptt_dist.analysis.answers.scores import Scores
    from ptt_dist.analysis.auditing import audit
    from ptt_dist.analysis.compare import Comparison, compare
    from ptt_dist.analysis.drawing import Samples
    from ptt_dist.analysis.evaluation import Evaluation
    from ptt_dist.analysis.importing import import_model
    from ptt_dist.analysis.inspection import Inspection, inspect
    from ptt_dist.analysis.isl import Isl
    from ptt_dist.analysis.report.writing import report
    from ptt_dist.analysis.run import Run
    from ptt_dist.analysis.speed.bench import Bench, bench
    from ptt_dist.analysis.speed.plan import Plan, plan
    from ptt_dist.analysis.speed.scale import ScalingStudy
    from ptt_dist.api import train
    from ptt_dist.sampling.verdict import Audit
    from ptt_dist.training.loop import Progress

__all__ = [
    "Audit",
    "Bench",
    "Comparison",
    "Evaluation",
    "InputError",
    "Inspection",
    "Isl",
    "Plan",
    "Progress",
    "PttError",
    "Run",
    "Samples",
    "ScalingStudy",
    "Scores",
    "Stopped",
    "audit",
    "bench",
    "compare",
    "import_model",
    "inspect",
    "plan",
    "report",
    "train",
]

# Loaded on first use, so that `--help` does not wait for torch.
_HOMES = {
    "Audit": "sampling.verdict",
    "Bench": "analysis.speed.bench",
    "Comparison": "analysis.compare",
    "Evaluation": "analysis.evaluation",
    "Inspection": "analysis.inspection",
    "Isl": "analysis.isl",
    "Plan": "analysis.speed.plan",
    "Progress": "training.loop",
    "Run": "analysis.run",
    "Samples": "analysis.drawing",
    "ScalingStudy": "analysis.speed.scale",
    "Scores": "analysis.answers.scores",
    "audit": "analysis.auditing",
    "bench": "analysis.speed.bench",
    "compare": "analysis.compare",
    "import_model": "analysis.importing",
    "inspect": "analysis.inspection",
    "plan": "analysis.speed.plan",
    "report": "analysis.report.writing",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ptt_dist' has no attribute {name!r}")
    return getattr(import_module(f"ptt_dist.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
