"""Training audits itself. Counted sweeps decide when, so no clock or layout changes a result."""

import logging
from dataclasses import asdict, dataclass, replace

from ptt_dist.errors import PttError
from ptt_dist.kernels.counters import derive
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.audit import Auditor, Claim
from ptt_dist.sampling.trajectory import FIRST
from ptt_dist.sampling.verdict import Audit, in_light_of
from ptt_dist.storage.records import Record
from ptt_dist.training.keys import Branch

log = logging.getLogger("ptt_dist")
AUDIT_SHARE = 1 / 8  # Of training's sweeps. An audit's small batches cost more per sweep.
INTERIM_SWEEPS, FINAL_SWEEPS = 400_000, 1_000_000  # Of one chain.
MAX_REPAIRS = 2


class AuditFailed(PttError):
    """An audit convicted the ladder, and a repair is still to be tried. All ranks raise this."""


@dataclass
class _Ledger:
    trained: int = 0  # Sweeps of one chain.
    audited: int = 0
    audits: int = 0
    repairs: int = 0
    sound_rung: int = FIRST  # The reservoir's rung when an audit last passed.
    conviction: Record | None = (
        None  # A failed audit with no repair left. Only a final one clears it.
    )


class Watchdog:
    def __init__(self, auditor: Auditor, seed: int, saved: Record | None) -> None:
        self._auditor, self._key = auditor, derive(seed, Branch.AUDIT)
        self.ledger = _Ledger(**(saved or {}))

    def record(self) -> Record:
        return asdict(self.ledger)

    @property
    def is_due(self) -> bool:
        """Audits along the way get half of the budget, and ever longer pauses."""
        ledger = self.ledger
        earned = AUDIT_SHARE * ledger.trained / 2
        needed = max(ledger.audited + INTERIM_SWEEPS, 1.2 * ledger.audited)
        return not ledger.conviction and earned >= needed

    def _audit(self, model: Rbm, claim: Claim, sweeps: float, rounds: int) -> Audit:
        ledger = self.ledger
        audit = self._auditor.audit(model, claim, derive(self._key, ledger.audits), sweeps, rounds)
        ledger.audits += 1
        ledger.audited += audit.evidence["sweeps"]
        return audit

    def interim(self, model: Rbm, claim: Claim, rung: int) -> Audit:
        """While the model moves, its chains rightly lag behind it, so only log Z is tested."""
        sweeps = max(INTERIM_SWEEPS, 0.2 * self.ledger.audited)
        audit = self._audit(model, replace(claim, chains=None), sweeps, 1)
        if audit.verdict == "consistent":
            self.ledger.sound_rung = rung
        return audit

    def final(self, model: Rbm, claim: Claim) -> Audit:
        """Spend what is left of the budget, in up to three ever longer attempts."""
        ledger, spent = self.ledger, self.ledger.audited
        left = max(AUDIT_SHARE * ledger.trained - spent, 0)
        first = {rounds: left / (0.2 + 0.8 * (3**rounds - 1) / 2) for rounds in (3, 2, 1)}
        rounds = next((rounds for rounds in first if first[rounds] >= INTERIM_SWEEPS), 1)
        audit = self._audit(model, claim, min(first[rounds], FINAL_SWEEPS), rounds)
        ledger.audited = spent  # The audit after a repair or an extension needs as much again.
        if audit.verdict == "consistent":
            ledger.conviction = None
        elif ledger.conviction:
            audit = in_light_of(audit, Audit(**ledger.conviction))
        return audit

    def enforce(self, audit: Audit, update: int, may_repair: bool) -> None:
        """Raise `AuditFailed` if `audit` calls for a repair that is still allowed."""
        ledger = self.ledger
        if audit.verdict != "unreliable":
            return
        if may_repair and audit.claimed_log_z is not None and not ledger.conviction:
            if ledger.repairs < MAX_REPAIRS:
                ledger.repairs += 1
                raise AuditFailed(f"the audit failed ({' '.join(audit.reasons).rstrip('.')})")
            log.warning(
                "At update %d the audit failed again, after %d repairs.", update, MAX_REPAIRS
            )
        ledger.conviction = asdict(audit)
