"""A run folder as the user sees it."""

import logging
import os
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from ptt_dist.analysis.answers import tables
from ptt_dist.analysis.answers.contacts import pair_count, rank_pairs
from ptt_dist.analysis.answers.mutations import Scan
from ptt_dist.analysis.answers.query import read_query
from ptt_dist.analysis.answers.scores import Scores, score_rows
from ptt_dist.analysis.answers.tables import PathLike
from ptt_dist.analysis.answers.units import activity_blocks, unit_name
from ptt_dist.analysis.auditing import audit_saved
from ptt_dist.analysis.drawing import Samples, draw_samples
from ptt_dist.analysis.evaluation import Evaluation, evaluate_saved
from ptt_dist.analysis.exchange import write_model
from ptt_dist.analysis.isl import Isl, grey_samples, intensities, parzen, read_images
from ptt_dist.analysis.reading import reading_from, split_options
from ptt_dist.analysis.sample_request import SWEEPS, TEMPERATURES, Request
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.options import FOR_OTHER_FILES
from ptt_dist.sampling.verdict import Audit
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training.dataset import DataSource, stored_names
from ptt_dist.training.settings import resources_from
from ptt_dist.training.teams import joined_team

log = logging.getLogger("ptt_dist")


class Run:
    """A run, finished or not, read from its folder alone.

    `resources` are the settings `device`, `threads`, `kernels` and `timeout`. `reading` are
    `alphabet`, `missing`, `unphased`, `multiallelic`, `id_columns` and `coding`, by default the
    run's own. `options` are both. Only `force` replaces a file.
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
    def site_names(self) -> list[str] | None:
        """One for each column, if the data named them."""
        names = stored_names(self._folder, "site")
        return list(names) if names else None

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
        """Write the model as an `.npz` of plain arrays, or as an `.h5` archive of rbms."""
        saved = SavedModel.load(self._folder, best)
        write_model(Path(path), saved, force)
        if saved.verdict == "unreliable":
            log.warning("The verdict of %s is `unreliable`; `evaluate` says why.", self.path)

    def evaluate(
        self,
        test: DataSource | None = None,
        *,
        best: bool = False,
        ladder: str = "auto",
        **options: Any,
    ) -> Evaluation:
        """Score `test`, else the run's held-out rows, else its training rows, on one process.

        log Z comes from the run's ladder. With `ladder="auto"`, one is built, audited and kept for
        a run that has none; "saved" never builds one; "whole" measures again, without reservoirs.
        """
        reading, resources = split_options(options, FOR_OTHER_FILES)
        saved = SavedModel.load(self._folder, best).reading(reading)
        with joined_team(resources_from(resources), alone=True) as team:
            return evaluate_saved(team, saved, test, ladder)

    def isl(
        self,
        images: DataSource,
        *,
        method: str = "ptt",
        count: int = 20_000,
        sweeps: int = SWEEPS,
        seed: int = 0,
        best: bool = False,
        **resources: Any,
    ) -> Isl:
        """The indirect sampling likelihood of grey `images`, from `count` samples, on one process.

        `method` and `sweeps` are those of `sample`, except that "gibbs-data" starts from `images`.
        """
        request = Request(count, seed, method=method, sweeps=sweeps)
        saved = SavedModel.load(self._folder, best)
        table = read_images(saved, images)
        with joined_team(resources_from(resources), alone=True) as team:
            return parzen(grey_samples(team, saved, table, request), intensities(table))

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
        sweeps: int = SWEEPS,
        temperatures: int = TEMPERATURES,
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

    def score(
        self,
        data: DataSource,
        out: PathLike | None = None,
        *,
        best: bool = False,
        force: bool = False,
        **options: Any,
    ) -> Scores:
        """The normalised log-likelihood of each row, in order; also as the table `out`.

        A run without log Z gets a ladder, as in `evaluate`.
        """
        reading, rest = split_options(options, FOR_OTHER_FILES)
        resources = resources_from(rest)
        tables.require_free(out, None, force, data)
        saved = SavedModel.load(self._folder, best).reading(reading)
        table = saved.read(data)
        with joined_team(resources, alone=True) as team:
            scores = score_rows(team, saved, table)
        if out is not None:
            column = scores.log_likelihood[:, None]
            tables.write_by_row(out, ["log_likelihood"], table.names, [column], force)
        return scores

    def mutations(
        self,
        sequence: DataSource | None = None,
        out: PathLike | None = None,
        *,
        figure: PathLike | None = None,
        best: bool = False,
        force: bool = False,
        **reading: Any,
    ) -> NDArray[np.void]:
        """Every single substitution of the first row of `sequence`, or of the training rows.

        The fields are `mutation`, `column` (from 1) and `delta_log_likelihood`. `out` gets the
        table, and `figure` its heat map.
        """
        tables.require_free(out, figure, force, sequence)
        saved = SavedModel.load(self._folder, best).reading(reading_from(reading, FOR_OTHER_FILES))
        scan = Scan.of(saved.model, saved.alphabet, read_query(saved, sequence))
        records = scan.table()
        if figure is not None:
            from ptt_dist.analysis.answers import maps  # Matplotlib takes a second to load.

            maps.save(lambda: maps.heat_map(scan), Path(figure), force)
        if out is not None:
            tables.write_records(out, records, force)
        return records

    def contacts(
        self,
        out: PathLike | None = None,
        *,
        separation: int = 1,
        top: int | None = None,
        figure: PathLike | None = None,
        best: bool = False,
        force: bool = False,
    ) -> NDArray[np.void]:
        """The pairs of columns at least `separation` apart, best first: all, or the `top` ones.

        The fields are `i` < `j` (from 1) and `score`. `out` gets the table, and `figure` its map.
        """
        tables.require_free(out, figure, force)
        saved = SavedModel.load(self._folder, best)
        sites, names = saved.model.shape.sites, stored_names(self._folder, "site")
        count = pair_count(sites, separation, top)
        pairs = rank_pairs(saved.model, saved.alphabet, saved.rows.train, separation, count)
        if figure is not None:
            from ptt_dist.analysis.answers import maps

            maps.save(lambda: maps.contact_map(pairs, sites, names), Path(figure), force)
        if out is not None:
            tables.write_pairs(out, pairs, names, force)
        return pairs

    @overload
    def activities(
        self, data: DataSource, out: None = None, **options: Any
    ) -> NDArray[np.float32]: ...

    @overload
    def activities(self, data: DataSource, out: PathLike, **options: Any) -> None: ...

    def activities(
        self,
        data: DataSource,
        out: PathLike | None = None,
        *,
        inputs: bool = False,
        best: bool = False,
        force: bool = False,
        **reading: Any,
    ) -> NDArray[np.float32] | None:
        """P(h = 1 | row), as (rows, hidden): into the table `out`, or else into memory.

        With `inputs`, its log-odds b + v·W, which do not saturate.
        """
        tables.require_free(out, None, force, data)
        saved = SavedModel.load(self._folder, best).reading(reading_from(reading, FOR_OTHER_FILES))
        table = saved.read(data)
        blocks = (
            part for _, part in activity_blocks(saved.model, saved.alphabet, table.rows, inputs)
        )
        if out is None:
            return np.concatenate(list(blocks))
        headings = [unit_name(unit) for unit in range(saved.model.shape.hidden)]
        tables.write_by_row(out, headings, table.names, blocks, force)
        return None
