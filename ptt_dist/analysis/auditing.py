"""Audits on request: of a run's model, or of a model file with a claimed log Z."""

import math
import os
from dataclasses import asdict, replace
from typing import Any

from ptt_dist.analysis.exchange import read_model
from ptt_dist.analysis.partition import Partition, find_partition
from ptt_dist.analysis.reading import split_options
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.weighted import WeightedRows
from ptt_dist.errors import InputError
from ptt_dist.kernels.counters import derive
from ptt_dist.sampling.audit import Auditor, Claim
from ptt_dist.sampling.team import Team
from ptt_dist.sampling.verdict import Audit, in_light_of
from ptt_dist.training.dataset import DataSource
from ptt_dist.training.division import divide
from ptt_dist.training.settings import Settings, resources_from
from ptt_dist.training.teams import joined_team

NO_LADDER_REMEDY = "Take the annealed log Z as a lower bound only, or train the model by PTT."
SWEEPS, ATTEMPTS = 700_000, 3  # At effort 1. Each attempt is thrice as long as the one before.


def _sweeps(effort: float) -> float:
    if not 0 < effort < 1e6:
        raise InputError(f"--effort {effort} is refused. Give a positive factor, such as 4.")
    return SWEEPS * effort


def audit_saved(team: Team, saved: SavedModel, seed: int = 0, effort: float = 1) -> Audit:
    """Audit a run's model against its ladder's log Z, and keep the result with the run."""
    sweeps, partition = _sweeps(effort), find_partition(team, saved)
    earlier = team.world.on_root(lambda: saved.audit)
    mixing = earlier.evidence.get("ladder") if earlier else None
    claim = Claim(partition.log_z, partition.error or 0, saved.chains, mixing)
    auditor = Auditor(team, saved.rows.train.sample, saved.alphabet)
    audit = auditor.audit(saved.model, claim, derive(seed, -4), sweeps, ATTEMPTS)
    if partition.failure:
        remedy = audit.remedy if audit.verdict == "unreliable" else NO_LADDER_REMEDY
        audit = replace(audit, reasons=[partition.failure, *audit.reasons], remedy=remedy)
    audit = in_light_of(audit, earlier) if earlier else audit
    team.world.on_root(lambda: saved.remember("audit", asdict(audit)))
    return audit


def checked_partition(team: Team, saved: SavedModel) -> Partition:
    """`find_partition`, with an audit of any log Z that training's own audit did not test."""
    partition = find_partition(team, saved)
    due = saved.needs_ladder and saved.settings.audit == "on"
    if due and not team.world.on_root(lambda: saved.finding("audit") is not None):
        audit_saved(team, saved)
    return partition


def audit(
    model: str | os.PathLike[str],
    data: DataSource,
    *,
    claimed_log_z: float | None = None,
    seed: int = 0,
    effort: float = 1,
    **options: Any,
) -> Audit:
    """Audit `model`, an `.npz` or an archive of rbms, trained on `data`, against a claimed log Z.

    Without a claim, an archive's own log Z is tested if it has one. `options` say how `data` is
    read, or are `device`, `threads`, `kernels` and `timeout`.
    """
    sweeps, (reading, resources) = _sweeps(effort), split_options(options)
    if claimed_log_z is not None and not math.isfinite(claimed_log_z):
        raise InputError(f"--claimed-log-z {claimed_log_z} is refused. Give a finite number.")
    with joined_team(resources_from(resources)) as team:
        file = team.world.on_all(lambda: read_model(model, reading))
        table = team.world.on_all(lambda: file.read_data(data, reading))
        weights = team.world.on_root(
            lambda: (
                divide(table, None, Settings(weights=file.weights_for(table), holdout=0)).weights
            )
        )
        claimed = file.log_z if claimed_log_z is None else claimed_log_z
        claim = Claim(None if claimed is None else claimed - file.log_z_shift)
        auditor = Auditor(team, WeightedRows(table.rows, weights).sample, file.alphabet)
        return auditor.audit(file.model, claim, derive(seed, -4), sweeps, ATTEMPTS)
