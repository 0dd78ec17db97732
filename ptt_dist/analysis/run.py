"""A run folder as the user sees it."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptt_dist.analysis.auditing import audit_saved
from ptt_dist.analysis.drawing import Request, Samples, draw_samples
from ptt_dist.analysis.evaluation import Evaluation, evaluate_saved
from ptt_dist.analysis.exchange import write_model
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.sampling.verdict import Audit
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training.dataset import DataSource
from ptt_dist.training.settings import resources_from
from ptt_dist.training.teams import joined_team

log = logging.getLogger("ptt_dist")


class Run:
    """A run, finished or not, read from its folder alone.

    `resources` are the settings `device`, `threads`, `kernels` and `timeout`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._folder = RunFolder(path)
        self._folder.description()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def path(self) -> Path:
        return self._folder.path

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self._folder.description()["settings"])

    @property
    def alphabet(self) -> str:
        """The letters of the states, in order; `01` for binary data."""
        return str(self._folder.description()["alphabet"])

    @property
    def verdict(self) -> str:
        """`consistent`, `unreliable`, `inconclusive` or `unaudited`, for the last model."""
        return SavedModel.load(self._folder).verdict

    def metrics(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`."""
        return self._folder.metrics()

    def parameters(self, *, best: bool = False) -> dict[str, NDArray[np.float32]]:
        """`weights`, `visible_bias` and `hidden_bias` of the last model, or of the best."""
        return SavedModel.load(self._folder, best).model.arrays()

    def export(
        self, path: str | os.PathLike[str], *, best: bool = False, force: bool = False
    ) -> None:
        """Write the model as an `.npz` of plain arrays. Only `force` replaces a file."""
        saved = SavedModel.load(self._folder, best)
        write_model(Path(path), saved.model, saved.alphabet, force)
        if saved.verdict == "unreliable":
            log.warning("The verdict of %s is `unreliable`; `evaluate` says why.", self.path)

    def evaluate(
        self,
        test: DataSource | None = None,
        *,
        best: bool = False,
        ladder: str = "auto",
        **resources: Any,
    ) -> Evaluation:
        """Score `test`, else the run's held-out rows, else its training rows, on one process.

        log Z comes from the run's ladder. With `ladder="auto"`, one is built, audited and kept for
        a run that has none; "saved" never builds one; "whole" measures again, without reservoirs.
        """
        saved = SavedModel.load(self._folder, best)
        with joined_team(resources_from(resources), alone=True) as team:
            return evaluate_saved(team, saved, test, ladder)

    def audit(
        self, *, best: bool = False, seed: int = 0, effort: float = 1, **resources: Any
    ) -> Audit:
        """Check log Z and the clusters' shares independently, on all ranks; keep the verdict."""
        with joined_team(resources_from(resources)) as team:
            saved = team.world.on_all(lambda: SavedModel.load(self._folder, best))
            return audit_saved(team, saved, seed, effort)

    def sample(
        self,
        count: int,
        out: str | os.PathLike[str] | None = None,
        *,
        seed: int = 0,
        clamp: str | None = None,
        best: bool = False,
        method: str = "ptt",
        sweeps: int = 1000,
        temperatures: int = 50,
        force: bool = False,
        **resources: Any,
    ) -> Samples:
        """Draw equilibrium samples on all ranks, into the file `out` or else into memory.

        `clamp` fixes sites: a whole row with `?` at the free ones, or items such as `12=W,30=GKS`.
        The methods "gibbs-random", "gibbs-data" and "pt" run a fixed number of `sweeps` instead.
        """
        request = Request(count, seed, clamp, method, sweeps, temperatures)
        with joined_team(resources_from(resources)) as team:
            saved = team.world.on_all(lambda: SavedModel.load(self._folder, best))
            return draw_samples(team, saved, request, None if out is None else Path(out), force)
