"""The one training loop. Every rank runs it, and takes the same branches from the same numbers."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass

import numpy as np
import torch

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.errors import PttError, Stopped, Unreliable
from ptt_dist.kernels.counters import derive
from ptt_dist.kernels.interface import Machine
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.audit import Auditor, Claim
from ptt_dist.sampling.equilibrium import Unsound
from ptt_dist.sampling.team import Team
from ptt_dist.sampling.trajectory import FIRST, Trajectory
from ptt_dist.sampling.verdict import Audit
from ptt_dist.storage.folder import RunFolder
from ptt_dist.storage.records import Record, read_record
from ptt_dist.training.dataset import StoredRows
from ptt_dist.training.gradient import GradientSums
from ptt_dist.training.keys import Branch
from ptt_dist.training.methods import PersistentChains
from ptt_dist.training.optimiser import Optimiser, step_scale
from ptt_dist.training.ptt import TrajectoryTempering
from ptt_dist.training.settings import Settings
from ptt_dist.training.state import Counters, Score, build_plan, initial_model
from ptt_dist.training.watchdog import AuditFailed, Watchdog

log = logging.getLogger("ptt_dist")
METHODS = {"ptt": TrajectoryTempering, "pcd": PersistentChains}
GLANCE_ROWS = 5000  # Along the run, likelihoods are of at most so many evenly spaced rows.
RUNGS_TO_RECOVER = 10  # After so many sound rungs in a row, a halved step doubles again.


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


@dataclass(frozen=True)
class _Verdicts:
    """What the ranks learn together from one update: its only trip from the device to the host."""

    spread: float  # The deviation of H_new − H_old over the chains.
    acceptances: list[float]
    save_due: bool


class Trainer:
    """Continues a run from its latest checkpoint."""

    def __init__(
        self, team: Team, folder: RunFolder, settings: Settings, checkpoint_seconds: float
    ) -> None:
        self.team, self.world, self.folder, self.settings = team, team.world, folder, settings
        self.checkpoint_seconds = checkpoint_seconds
        world = team.world
        saved = world.on_all(folder.checkpoint)
        self.rows = world.on_all(lambda: StoredRows.open(folder))
        self.counters = Counters(**saved["counters"])
        self.score, self.best = Score(**saved["last"]["score"]), saved["best"]
        self.model = Rbm.from_arrays(saved["last"]).to(world.device)
        self.machine = self.model.prepare(team.kernels)
        self.trajectory = Trajectory(
            team, folder, build_plan(settings, self.rows.train.sample), saved["rungs"]
        )
        self.optimiser: Optimiser | None = None

        def take_over() -> None:
            folder.cut_metrics(saved["metrics_bytes"])
            self.trajectory.tidy()
            velocity = torch.tensor(saved["velocity"], device=world.device)
            self.optimiser = Optimiser(settings, read_record(folder.data("summary")), velocity)

        world.on_root(take_over)
        self.trajectory.repair(expected="chains" not in saved["sampler"])
        self.method = METHODS[settings.method](
            settings, self.trajectory, self.model, saved["sampler"]
        )
        alphabet = Alphabet(world.on_all(folder.description)["alphabet"])
        auditor = Auditor(team, self.rows.train.sample, alphabet)
        self.watchdog = Watchdog(auditor, settings.seed, saved["watchdog"])
        self.audit: Audit | None = None
        self.sums = GradientSums(team, self.model.shape, settings.batch, settings.chains)
        self.step = torch.empty_like(self.model.values)
        self.acceptance: float | None = saved.get("acceptance")
        self._saved_at = time.monotonic()
        self._began = self._saved_at - self.counters.seconds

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

    def _next(self) -> None:
        counters, watchdog = self.counters, self.watchdog
        if rung := self.method.settle(self.rows.train.sample):
            self._note("rung", rung)
            watchdog.ledger.trained += rung["sweeps"]
            counters.sound_rungs += 1
            if counters.halvings and counters.sound_rungs >= RUNGS_TO_RECOVER:
                counters.halvings, counters.sound_rungs = counters.halvings - 1, 0
        if counters.update == self.settings.updates:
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
        if save_due:
            self._save()

    def _finish(self) -> None:
        score = self._measure(final=True)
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
        self.watchdog.enforce(audit, self.counters.update)

    def update(self) -> bool:
        """One gradient update. Returns whether the ranks agreed that a save is due."""
        settings, counters, meter = self.settings, self.counters, self.world.meter
        rounds = self.method.advance()
        ladder = self.method.ladder
        with meter.section("gradient"):
            key = derive(settings.seed, Branch.BATCH, ladder.clock)
            top = [chains for _, chains in ladder.top_chains()]
            self.sums.collect(self.machine, self.rows.train, key, top)
        with self.world.adding_up_on_root(self.sums.integers):
            if self.world.size > 1:
                ladder.sweep_ahead(self.method.sweeps)
        halvings = counters.halvings + self.watchdog.ledger.repairs
        scale = step_scale(counters.update, settings) / 2**halvings
        if self.optimiser:
            with meter.section("optimiser"):
                gradient = self.sums.gradient(self.step)
                self.optimiser.step(self.model, gradient, settings.lr * scale, self.step)
        self.world.broadcast(self.step)
        with meter.section("step"):
            model, machine = self._stepped()
            top = ladder.top_under(machine)
            verdicts = self._confer([chains.energy for chains in top], rounds)
            if settings.step_cap and verdicts.spread > settings.step_cap * scale:
                factor = settings.step_cap * scale / verdicts.spread
                self.step.mul_(factor)
                if self.optimiser:
                    self.optimiser.velocity.mul_(factor)
                model, machine = self._stepped()
                top = ladder.top_under(machine)
        with meter.section("swaps"):
            self.method.react(verdicts.acceptances, counters.update)
        self.method.ladder.replace_top(model, machine, top)
        self.model, self.machine = model, machine
        self.acceptance = verdicts.acceptances[-1] if verdicts.acceptances else None
        counters.update += 1
        meter.counts["updates"] += 1
        return verdicts.save_due

    def _stepped(self) -> tuple[Rbm, Machine]:
        model = Rbm(self.model.shape, self.model.values + self.step)
        return model, model.prepare(self.team.kernels)

    def _confer(self, new_energies: list[torch.Tensor], rounds: int) -> _Verdicts:
        ladder, chains = self.method.ladder, self.settings.chains
        changes, extras = self.team.zeros(chains), self.team.zeros(2)
        for (span, old), new in zip(ladder.top_chains(), new_energies, strict=True):
            changes[span] = new - old.energy
        if self.world.is_root:
            extras[0] = self.step.sum()  # Rounding the weights would hide a NaN among them.
            extras[1].fill_(time.monotonic() - self._saved_at >= self.checkpoint_seconds)
        totals = self.world.combine(torch.cat([changes, ladder.take_accepted(), extras]))
        if not np.isfinite(totals).all():
            raise PttError(
                f"Update {self.counters.update + 1} of {self.folder.path} gave NaN or infinite "
                "parameters; the last checkpoint is whole. The step is too large: train into a new "
                f"folder with a lower --lr than {self.settings.lr:g}, or --l2, and the step cap on."
            )
        acceptances = (totals[chains:-2] / (rounds * chains)).tolist()
        return _Verdicts(float(totals[:chains].std()), acceptances, bool(totals[-1]))

    def _after_collapse(self, cause: Unsound) -> None:
        counters = self.counters
        if counters.halvings < self.settings.max_rewinds:
            counters.halvings, counters.sound_rungs = counters.halvings + 1, 0
            self._rewind(cause)
            self.method.restart(self.model)
            return
        reason = (
            f"At update {counters.update} of {self.folder.path}, {cause}, even with the step "
            f"halved {counters.halvings} times. log Z cannot be trusted, so training ends."
        )
        remedy = (
            "Train into a new folder with a lower --lr or more --sweeps, and with centre, shrink "
            "and step_cap on."
        )
        if self.settings.audit == "off":
            raise PttError(f"{reason} {remedy}")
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
        self.model = model.to(self.world.device)
        self.machine = self.model.prepare(self.team.kernels)
        if self.optimiser:
            self.optimiser.velocity.zero_()
        if self.best and self.best["score"]["update"] > counters.update:
            self.best = None  # Its likelihood was measured on the ladder that failed.
        self.score = Score(counters.update, len(self.trajectory.serials) + 1)
        message = "At update %d, %s. Rewinding to update %d with half the step."
        log.warning(message, failed_at, cause, counters.update)
        self._note("rewind", {"from_update": failed_at, "cause": str(cause)})

    def _measure(self, final: bool) -> Score:
        with self.world.meter.section("likelihood"):
            log_z = self.method.log_z(final)
            if log_z is None:
                return Score(self.counters.update, self.method.rungs)
            likelihoods = []
            for rows in (self.rows.train, self.rows.test):
                if rows is not None:
                    some = rows if final else rows.at_most(GLANCE_ROWS)
                    likelihoods.append(-self.team.mean_energy(self.machine, some) - log_z.value)
        return Score(
            self.counters.update, self.method.rungs, log_z.value, log_z.error, *likelihoods
        )

    def _keep(self, score: Score) -> None:
        self.score = score
        self._note("score", {**asdict(self.score), "acceptance": self.acceptance})
        likelihood = self.score.log_likelihood
        best = Score(**self.best["score"]).log_likelihood if self.best else None
        if likelihood is not None and (best is None or likelihood > best):
            self.best = {**self.model.arrays(), "score": asdict(self.score)}

    def _note(self, event: str, figures: Record) -> None:
        if self.world.is_root:
            now = {
                "update": self.counters.update,
                "seconds": round(time.monotonic() - self._began, 3),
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
        )

    def _save(self) -> None:
        with self.world.meter.section("saving"):
            score = self.score if self.counters.finished else self._measure(final=False)
            self._write_checkpoint(score, self.method.record())

    def _write_checkpoint(self, score: Score, sampler: Record) -> None:
        def write() -> None:
            assert self.optimiser
            self.counters.seconds = time.monotonic() - self._began
            self.folder.save_checkpoint(
                {
                    "counters": asdict(self.counters),
                    "last": {**self.model.arrays(), "score": asdict(score)},
                    "best": self.best,
                    "audit": asdict(self.audit) if self.audit else self.watchdog.ledger.conviction,
                    "watchdog": self.watchdog.record(),
                    "acceptance": self.acceptance,
                    "velocity": self.optimiser.velocity.cpu().numpy(),
                    "rungs": self.trajectory.serials,
                    "sampler": sampler,
                }
            )
            self.trajectory.tidy()

        self.world.on_root(write)
        self._saved_at = time.monotonic()
