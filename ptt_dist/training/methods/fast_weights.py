"""Fast PCD: the chains sample the model plus fast weights, which drive them out of their modes."""

import torch
from torch import Tensor

from ptt_dist.kernels.interface import Machine
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.chains import Chains
from ptt_dist.sampling.ladder import Ladder
from ptt_dist.storage.records import Record
from ptt_dist.training.methods.persistent import PersistentChains


class FastWeights(PersistentChains):
    """They follow the same gradient, without momentum, cap or schedule, and soon forget it."""

    fast: Tensor  # Laid out like a model's values.

    def _sampled(self, model: Rbm) -> Rbm:
        return Rbm(model.shape, model.values + self.fast)

    def _restore(self, model: Rbm, saved: Record) -> Ladder:
        self.fast = torch.zeros_like(model.values)
        if "fast" in saved:
            self.fast.copy_(torch.from_numpy(saved["fast"]))
        return super()._restore(self._sampled(model), saved)

    def record(self) -> Record:
        return {**super().record(), "fast": self.fast.cpu().numpy()}

    def learn(self, gradient: Tensor) -> None:
        settings = self.settings
        self.fast.mul_(1 - settings.fast_decay).add_(
            gradient, alpha=settings.fast_lr or settings.lr
        )

    def energies(self, machine: Machine) -> list[Tensor]:
        return [chains.energy for chains in self.ladder.top_under(machine)]

    def follow(self, model: Rbm, machine: Machine, top: list[Chains]) -> None:
        team = self.trajectory.team
        team.world.broadcast(self.fast)
        sampled = self._sampled(model)
        machine = sampled.prepare(team.kernels)
        super().follow(sampled, machine, self.ladder.top_under(machine))
