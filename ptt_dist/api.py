"""The functions that `import ptt_dist` offers, and that the commands call."""

import os
from collections.abc import Callable
from typing import Any

from ptt_dist.analysis.run import Run
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training.dataset import DataSource
from ptt_dist.training.job import run_job
from ptt_dist.training.loop import Progress
from ptt_dist.training.settings import gather_settings


def train(
    data: DataSource,
    out: str | os.PathLike[str],
    *,
    test: DataSource | None = None,
    config: str | os.PathLike[str] | None = None,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> Run:
    """Train on `data` into the folder `out`, or resume or extend the run that is there.

    `data` and `test` are files, arrays of states, or `builtin:family`. `settings` override the TOML
    file `config`. Under a launcher every rank makes the same call, and rank 0 gets `progress`.
    Raises `InputError` before changing anything, and `Stopped` after saving.
    """
    run_job(data, test, RunFolder(out), *gather_settings(config, settings), progress)
    return Run(out)
