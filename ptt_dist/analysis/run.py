"""A run folder as the user sees it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.read import load_table
from ptt_dist.errors import InputError
from ptt_dist.kernels.choice import choose_kernels
from ptt_dist.model.exact import Enumeration, is_enumerable
from ptt_dist.model.rbm import Rbm
from ptt_dist.parallel.layout import Layout
from ptt_dist.parallel.world import World
from ptt_dist.sampling.team import Team
from ptt_dist.storage.files import new_file
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training.dataset import DataSource, StoredRows
from ptt_dist.training.state import Score


@dataclass(frozen=True)
class Evaluation:
    """Likelihoods are in nats per row. None stands for a figure that cannot be given."""

    updates: int
    finished: bool
    rungs: int
    log_z: float | None  # The sampler's own estimate; PCD has none.
    log_z_error: float | None  # Its standard error, which is also the likelihood's.
    log_likelihood: float | None
    rows: int
    evaluated_on: str  # "test", "held-out" or "training"
    exact_log_z: float | None  # By enumeration, where a layer is small enough.
    exact_log_likelihood: float | None
    verdict: str


class Run:
    """A run, finished or not, read from its folder alone."""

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

    def metrics(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`."""
        return self._folder.metrics()

    def _load(self, best: bool) -> tuple[Rbm, Score, bool]:
        which = "best" if best else "last"
        saved = self._folder.checkpoint(which, "counters")
        if saved[which] is None:
            raise InputError(
                f"{self.path} has no best model, because no likelihood has been estimated for it "
                "(PCD estimates none). Leave out --best to use the last model."
            )
        counters = saved["counters"]
        finished = counters["finished"] and counters["update"] == self.settings["updates"]
        return Rbm.from_arrays(saved[which]).rounded(), Score(**saved[which]["score"]), finished

    def parameters(self, *, best: bool = False) -> dict[str, NDArray[np.float32]]:
        """`weights`, `visible_bias` and `hidden_bias` of the last model, or of the best."""
        return self._load(best)[0].arrays()

    def evaluate(self, test: DataSource | None = None, *, best: bool = False) -> Evaluation:
        """Score `test`, else the run's held-out rows, else its training rows."""
        model, score, finished = self._load(best)
        if test is not None:
            rows, role = load_table(test, Alphabet(self.alphabet), model.shape.sites).rows, "test"
        else:
            stored = StoredRows.open(self._folder)
            rows, role = (
                (stored.train, "training") if stored.test is None else (stored.test, "held-out")
            )
        kernels = choose_kernels(torch.device("cpu"), torch.get_num_threads())
        energy = Team(World(), Layout(1, 1), kernels).mean_energy(model.prepare(kernels), rows)
        exact = Enumeration(model).log_z if is_enumerable(model.shape) else None
        return Evaluation(
            updates=score.update,
            finished=finished,
            rungs=score.rungs,
            log_z=score.log_z,
            log_z_error=score.log_z_error,
            log_likelihood=None if score.log_z is None else -energy - score.log_z,
            rows=len(rows),
            evaluated_on=role,
            exact_log_z=exact,
            exact_log_likelihood=None if exact is None else -energy - exact,
            verdict="unaudited",
        )

    def export(
        self, path: str | os.PathLike[str], *, best: bool = False, force: bool = False
    ) -> None:
        """Write the model as an `.npz` of plain arrays. Only `force` replaces a file."""
        target = Path(path)
        if target.suffix.lower() != ".npz":
            raise InputError(f"Cannot export to {target}: give a file name that ends in .npz.")
        arrays: dict[str, Any] = {**self.parameters(best=best), "alphabet": np.array(self.alphabet)}
        with new_file(target, force) as stream:
            np.savez(stream, **arrays)
