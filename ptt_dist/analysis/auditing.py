"""Audits on request: of a run's model, or of a model file with a claimed log Z."""

import math
import os
from dataclasses import asdict, replace
from typing import Any

from ptt_dist.analysis.exchange import read_model
from ptt_dist.analysis.partition import Partition, find_partition
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.read import load_table
from ptt_dist.errors import InputError
from ptt_dist.kernels.counters import derive
from ptt_dist.sampling.audit import Auditor, Claim
from ptt_dist.sampling.team import Team
from ptt_dist.sampling.verdict import Audit
from ptt_dist.training.dataset import DataSource
from ptt_dist.training.settings import resources_from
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
    audit = audit.after(earlier) if earlier else audit
    team.world.on_root(lambda: saved.remember("audit", asdict(audit)))
    return audit


def checked_partition(team: Team, saved: SavedModel) -> Partition:
    """`find_partition`, with an audit of any log Z that training's own audit did not test."""
    partition = find_partition(team, saved)
    untested = saved.score.log_z is None or (saved.finished and not saved.is_last)
    due = untested and saved.settings.audit == "on"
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
    **resources: Any,
) -> Audit:
    """Audit the `.npz` file `model`, which was trained on `data`, against a claimed log Z."""
    sweeps = _sweeps(effort)
    if claimed_log_z is not None and not math.isfinite(claimed_log_z):
        raise InputError(f"--claimed-log-z {claimed_log_z} is refused. Give a finite number.")
    with joined_team(resources_from(resources)) as team:
        rbm, alphabet = team.world.on_all(lambda: read_model(model))
        rows = team.world.on_all(lambda: load_table(data, alphabet, rbm.shape.sites).rows)
        claim, key = Claim(claimed_log_z), derive(seed, -4)
        return Auditor(team, rows, alphabet).audit(rbm, claim, key, sweeps, ATTEMPTS)
