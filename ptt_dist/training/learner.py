"""One gradient update of the model, on all ranks, whatever method supplies the chains."""

from dataclasses import dataclass

import numpy as np
import torch

from ptt_dist.errors import PttError
from ptt_dist.kernels.interface import Machine
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.chains import Chains
from ptt_dist.sampling.team import Team
from ptt_dist.training.gradient import GradientSums
from ptt_dist.training.methods.persistent import PersistentChains
from ptt_dist.training.optimiser import Optimiser
from ptt_dist.training.settings import Settings


class Diverged(PttError):
    """The step was NaN or infinite. All ranks raise this together."""


@dataclass(frozen=True)
class Outcome:
    """What the ranks learn together from one update: its only trip from the device to the host."""

    spread: float  # The deviation of H_new − H_old over the chains.
    acceptances: list[float]
    save_due: bool


class Learner:
    """Holds the trained model. Only rank 0 has an `optimiser`."""

    def __init__(self, team: Team, settings: Settings, model: Rbm) -> None:
        self.team, self.settings = team, settings
        self.optimiser: Optimiser | None = None
        self.model, self.machine = model, model.prepare(team.kernels)
        self._sums = GradientSums(team, model.shape, settings.batch, settings.chains)
        self._step = torch.empty_like(model.values)
        self._condition = team.kernels.replayed(self._write_gradient)

    def _write_gradient(self, values: torch.Tensor) -> None:
        assert self.optimiser
        self.optimiser.condition(Rbm(self.model.shape, values), self._sums.gradient(self._step))

    def restart(self, model: Rbm) -> None:
        self.model = model.to(self.team.world.device)
        self.machine = self.model.prepare(self.team.kernels)
        if self.optimiser:
            self.optimiser.velocity.zero_()

    def update(
        self, method: PersistentChains, number: int, scale: float, save_due: bool
    ) -> Outcome:
        """`scale` multiplies the rate and the cap. Rank 0's `save_due` reaches all ranks."""
        settings, world, ladder = self.settings, self.team.world, method.ladder
        message = self.team.zeros(settings.chains + ladder.links + 2)
        changes, swaps, _ = message.split_with_sizes([settings.chains, ladder.links, 2])
        key = method.batch_key
        method.advance(swaps)
        self._find_step(method, key, settings.lr * scale)
        with world.meter.section("step"):
            model, machine, top = self._stepped(method)
            before = method.energies(self.machine)
            for (span, _), old, new in zip(ladder.top_chains(), before, top, strict=True):
                torch.sub(new.energy, old, out=changes[span])
            outcome = self._confer(message, method.rounds, save_due)
            if 0 < (cap := method.step_cap(number) * scale) < outcome.spread:
                factor = cap / outcome.spread
                self._step.mul_(factor)
                if self.optimiser:
                    self.optimiser.velocity.mul_(factor)
                model, machine, top = self._stepped(method)
        with world.meter.section("swaps"):
            method.react(self.model, outcome.acceptances, number)
        with world.meter.section("step"):
            method.follow(model, machine, top)
        self.model, self.machine = model, machine
        return outcome

    def _find_step(self, method: PersistentChains, key: int, rate: float) -> None:
        world, batch, sums = self.team.world, self.settings.batch, self._sums
        with world.meter.section("gradient"):
            rows = method.batches.draw(batch, self.team.my_share(batch), key)
            world.meter.counts["batch_rows"] += len(rows)
            sums.begin(self.machine, rows)
            for _, chains in method.ladder.top_chains():
                sums.subtract(method.ladder.machine, chains)
        with world.adding_up_on_root(sums.integers):
            if world.overlaps:
                method.work_ahead()
        if self.optimiser:
            with world.meter.section("optimiser"):
                self._condition(self.model.values)
                method.learn(self._step)
                self.optimiser.step(self._step, rate)
        world.broadcast(self._step)

    def _stepped(self, method: PersistentChains) -> tuple[Rbm, Machine, list[Chains]]:
        model = Rbm(self.model.shape, self.model.values + self._step)
        machine = model.prepare(self.team.kernels)
        return model, machine, method.ladder.top_under(machine)

    def _confer(self, message: torch.Tensor, rounds: int, save_due: bool) -> Outcome:
        chains = self.settings.chains
        if self.team.world.is_root:
            message[-2] = self._step.sum()  # Rounding the weights would hide a NaN among them.
            if save_due:
                message[-1].fill_(1)
        totals = self.team.world.combine(message)
        if not np.isfinite(totals).all():
            raise Diverged
        acceptances = (totals[chains:-2] / (rounds * chains)).tolist()
        return Outcome(float(totals[:chains].std()), acceptances, bool(totals[-1]))
