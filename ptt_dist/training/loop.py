"""The one training loop. Every rank runs it, and takes the same branches from the same numbers."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass

import torch

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.errors import PttError, Stopped, Unreliable
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.audit import Auditor, Claim
from ptt_dist.sampling.equilibrium import NotRenewed, Unsound
from ptt_dist.sampling.team import Team
from ptt_dist.sampling.trajectory import FIRST, Trajectory
from ptt_dist.sampling.verdict import Audit
from ptt_dist.storage.folder import RunFolder
from ptt_dist.storage.records import Record, read_record
from ptt_dist.training.dataset import StoredRows
from ptt_dist.training.learner import Diverged, Learner
from ptt_dist.training.methods import METHODS
from ptt_dist.training.minibatch import Minibatches
from ptt_dist.training.optimiser import Optimiser, step_scale
from ptt_dist.training.scoring import OVERFIT_SCORES, measure, overfits
from ptt_dist.training.settings import Settings
from ptt_dist.training.state import Counters, Score, build_plan, initial_model
from ptt_dist.training.watchdog import AuditFailed, Watchdog

log = logging.getLogger("ptt_dist")
RUNGS_TO_RECOVER = 10  # After so many sound rungs in a row, a halved step doubles again.


class GaveUp(PttError):
    """The ladder would not hold, in a run that has no audit to give it a verdict."""


@dataclass(frozen=True)
class Progress:
    """What `train` tells its `progress` callback after each update."""

    update: int
    updates: int
    rungs: int
    acceptance: float | None
    log_likelihood: float | None
    log_likelihood_error: float | None
    unreliable: bool  # An audit has failed, and no repair is left.
    seconds: float  # Of training, over all attempts.


class Trainer:
    """Continues a run from its latest checkpoint."""

    def __init__(
        self, team: Team, folder: RunFolder, settings: Settings, checkpoint_seconds: float
    ) -> None:
        self.team, self.world, self.folder, self.settings = team, team.world, folder, settings
        self.checkpoint_seconds = checkpoint_seconds
        self.may_rewind = True  # Otherwise a failure stands.
        world = team.world
        saved = world.on_all(folder.checkpoint)
        self.rows = world.on_all(lambda: StoredRows.open(folder))
        self.counters = Counters(**saved["counters"])
        self.score, self.best = Score(**saved["last"]["score"]), saved["best"]
        plan = build_plan(settings, self.rows.train.sample)
        self.trajectory = Trajectory(team, folder, plan, saved["rungs"])
        model = Rbm.from_arrays(saved["last"]).to(world.device)
        self.learner = Learner(team, settings, model)

        def take_over() -> None:
            folder.cut_metrics(saved["metrics_bytes"])
            self.trajectory.tidy()
            velocity = torch.tensor(saved["velocity"], device=world.device)
            summary = read_record(folder.data("summary"))
            self.learner.optimiser = Optimiser(settings, summary, velocity)

        world.on_root(take_over)
        self.trajectory.repair(expected="chains" not in saved["sampler"])
        batches = Minibatches(team, self.rows.train)
        self.method = METHODS[settings.method](
            settings, self.trajectory, batches, model, saved["sampler"]
        )
        alphabet = Alphabet(world.on_all(folder.description)["alphabet"])
        auditor = Auditor(team, self.rows.train.sample, alphabet)
        self.watchdog = Watchdog(auditor, settings.seed, saved["watchdog"])
        self.audit: Audit | None = None
        self.acceptance: float | None = saved.get("acceptance")
        self._saved_at = time.monotonic()
        self._began = self._saved_at - self.counters.seconds

    @property
    def model(self) -> Rbm:
        return self.learner.model

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def run(self, progress: Callable[[Progress], None] | None) -> None:
        """Train to the end, or save and raise `Stopped`."""
        self.counters.finished = False
        while not self.counters.finished:
            try:
                self.team.stop_if_agreed()
                self._next()
            except Stopped:
                self._save()
                raise
            except Unsound as cause:
                self._after_collapse(cause)
            except AuditFailed as cause:
                self._after_failed_audit(cause)
            if progress and self.world.is_root:
                progress(self._progress())
        self._save()

    def _settle(self, early: bool = False) -> bool:
        counters = self.counters
        if rung := self.method.settle(self.rows.train.sample, early):
            self._note("rung", rung)
            self.watchdog.ledger.trained += rung["sweeps"]
            counters.sound_rungs += 1
            if counters.halvings and counters.sound_rungs >= RUNGS_TO_RECOVER:
                counters.halvings, counters.sound_rungs = counters.halvings - 1, 0
        return bool(rung)

    def _next(self) -> None:
        counters, watchdog = self.counters, self.watchdog
        while self._settle():
            pass
        if counters.update == self.settings.updates or counters.ended_early:
            self._finish()
            return
        if self.settings.audit == "on" and watchdog.is_due and (log_z := self.method.log_z(False)):
            claim = Claim(log_z.value, log_z.error)
            self._heed(watchdog.interim(self.model, claim, self.trajectory.serials[-1]))
        watchdog.ledger.trained += self.method.work
        save_due = self.update()
        if (
            counters.update % self.settings.log_every == 0
            and counters.update < self.settings.updates
        ):
            self._keep(self._measure(final=False))
            self._watch_for_overfitting()
        if save_due:
            self._save()

    def _finish(self) -> None:
        try:
            score = self._measure(final=True)
        except NotRenewed:
            if self._settle(early=True):  # Then the next try has a shorter ladder to renew.
                return
            raise
        if self.settings.audit == "on":
            chains = self.method.ladder.population(self.method.ladder.top).states
            claim = Claim(score.log_z, score.log_z_error or 0, chains, self.method.mixing)
            self._heed(audit := self.watchdog.final(self.model, claim))
            self.audit = audit
        self._keep(score)
        self.counters.finished = True

    def _heed(self, audit: Audit) -> None:
        figures = ("verdict", "log_z", "log_z_error", "claimed_log_z")
        self._note("audit", {name: getattr(audit, name) for name in figures})
        self.watchdog.enforce(audit, self.counters.update, self.may_rewind)

    def update(self) -> bool:
        """One gradient update. Returns whether the ranks agreed that a save is due."""
        counters = self.counters
        halvings = counters.halvings + self.watchdog.ledger.repairs
        scale = step_scale(counters.update, self.settings) / 2**halvings
        save_due = time.monotonic() - self._saved_at >= self.checkpoint_seconds
        try:
            outcome = self.learner.update(self.method, counters.update, scale, save_due)
        except Diverged:
            raise Diverged(
                f"Update {counters.update + 1} of {self.folder.path} gave NaN or infinite "
                "parameters; the last checkpoint is whole. The step is too large: train into a new "
                f"folder with a lower --lr than {self.settings.lr:g}, or --l2, and the step cap on."
            ) from None
        self.acceptance = outcome.acceptances[-1] if outcome.acceptances else None
        counters.update += 1
        self.world.meter.counts["updates"] += 1
        return outcome.save_due

    def _after_collapse(self, cause: Unsound) -> None:
        counters = self.counters
        if self.may_rewind and counters.halvings < self.settings.max_rewinds:
            counters.halvings, counters.sound_rungs = counters.halvings + 1, 0
            self._rewind(cause)
            self.method.restart(self.model)
            return
        tried = f", even with the step halved {counters.halvings} times" * bool(counters.halvings)
        reason = (
            f"At update {counters.update} of {self.folder.path}, {cause}{tried}. "
            "log Z cannot be trusted, so training ends."
        )
        remedy = (
            "Train into a new folder with a lower --lr or more --sweeps, and with centre, shrink "
            "and step_cap on."
        )
        if self.settings.audit == "off":
            self._save()
            raise GaveUp(f"{reason} {remedy}")
        self.audit = Audit("unreliable", None, None, None, [reason], remedy)
        self._save()
        raise Unreliable(f"{reason} {remedy}")

    def _after_failed_audit(self, cause: AuditFailed) -> None:
        """Saved first, so that a job which ends during the long rebuild has not been in vain."""
        self.trajectory.go_back(self.watchdog.ledger.sound_rung)
        self._rewind(cause)
        self._write_checkpoint(self.score, {"clock": self.method.ladder.clock})
        self.trajectory.repair(expected=True)
        self.method.restart(self.model)

    def _rewind(self, cause: PttError) -> None:
        """Go back to the reservoir's rung: the last whose samples are known to be sound."""
        counters, failed_at = self.counters, self.counters.update
        model, counters.update = self.trajectory.source.model, self.trajectory.update
        if self.trajectory.serials == [FIRST]:  # It has no weights, and would never learn any.
            model = self.world.on_all(lambda: initial_model(self.folder, self.settings.seed))
        self.learner.restart(model)
        counters.overfitting, counters.ended_early = 0, False
        if self.best and self.best["score"]["update"] > counters.update:
            self.best = None  # Its likelihood was measured on the ladder that failed.
        self.score = Score(counters.update, len(self.trajectory.serials) + 1)
        message = "At update %d, %s. Rewinding to update %d with half the step."
        log.warning(message, failed_at, cause, counters.update)
        self._note("rewind", {"from_update": failed_at, "cause": str(cause)})

    def _measure(self, final: bool) -> Score:
        machine, update = self.learner.machine, self.counters.update
        return measure(self.team, self.method, machine, self.rows, update, final)

    def _keep(self, score: Score) -> None:
        self.score = score
        self._note(
            "score", {**asdict(self.score), "acceptance": self.acceptance, **self.method.figures}
        )
        likelihood = self.score.log_likelihood
        best = Score(**self.best["score"]).log_likelihood if self.best else None
        if likelihood is not None and (best is None or likelihood > best):
            self.best = {**self.model.arrays(), "score": asdict(self.score)}

    def _watch_for_overfitting(self) -> None:
        counters = self.counters
        if not self.best or counters.overfitting >= OVERFIT_SCORES:
            return
        best = Score(**self.best["score"])
        counters.overfitting = counters.overfitting + 1 if overfits(self.score, best) else 0
        if counters.overfitting < OVERFIT_SCORES:
            return
        counters.ended_early = self.settings.overfit == "stop"
        self._note("overfit", {"best_update": best.update, "stopped": counters.ended_early})
        log.warning(
            "The model overfits: the held-out likelihood was best at update %d and has fallen "
            "since, while the training rows' rises. %s Other commands take the best with --best.",
            best.update,
            "Training ends here." if counters.ended_early else "--overfit stop ends a run here.",
        )

    def _note(self, event: str, figures: Record) -> None:
        if self.world.is_root:
            now = {
                "update": self.counters.update,
                "seconds": round(self.seconds, 3),
            }
            with self.world.deferring_errors():
                self.folder.add_metrics({"event": event, **now, **figures})

    def _progress(self) -> Progress:
        where = self.counters.update, self.settings.updates, self.method.rungs
        return Progress(
            *where,
            self.acceptance,
            self.score.log_likelihood,
            self.score.log_z_error,
            bool(self.watchdog.ledger.conviction),
            self.seconds,
        )

    def _save(self) -> None:
        with self.world.meter.section("saving"):
            score = self.score if self.counters.finished else self._measure(final=False)
            self._write_checkpoint(score, self.method.record())

    def _write_checkpoint(self, score: Score, sampler: Record) -> None:
        def write() -> None:
            assert self.learner.optimiser
            self.counters.seconds = self.seconds
            self.folder.save_checkpoint(
                {
                    "counters": asdict(self.counters),
                    "last": {**self.model.arrays(), "score": asdict(score)},
                    "best": self.best,
                    "audit": asdict(self.audit) if self.audit else self.watchdog.ledger.conviction,
                    "watchdog": self.watchdog.record(),
                    "acceptance": self.acceptance,
                    "velocity": self.learner.optimiser.velocity.cpu().numpy(),
                    "rungs": self.trajectory.serials,
                    "sampler": sampler,
                }
            )
            self.trajectory.tidy()

        self.world.on_root(write)
        self._saved_at = time.monotonic()
