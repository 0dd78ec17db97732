"""Nesterov's update on a centred gradient whose stiffest directions are shrunk. On rank 0 only."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.summary import principal_directions
from ptt_dist.data.weighted import WeightedRows
from ptt_dist.model.rbm import Rbm
from ptt_dist.storage.records import Record
from ptt_dist.training.settings import Settings

STIFF_VARIANCE = 0.5  # Twice a fair bit's. Shrinking a direction below it only slows learning.


def describe_data(data: WeightedRows, alphabet: Alphabet, settings: Settings) -> Record:
    """The data's means and, unless there are none to shrink, its top directions."""
    means, rows = data.frequencies(alphabet), data.sample
    count = min(settings.shrink, min(len(rows), len(means)) // 4)
    if count:
        directions, variances = principal_directions(rows, alphabet, count + 1, settings.seed)
        floor = max([STIFF_VARIANCE, *variances[count:]])
        if (stiff := variances > floor).any():
            top = {"directions": directions[:, stiff], "variances": variances[stiff]}
            return {"means": means, **top, "kept": floor / variances[stiff]}
    return {"means": means}


def step_scale(update: int, settings: Settings) -> float:
    """1, then falling in a line to reach 0 just after the last update."""
    falling = settings.decay * settings.updates
    return min(1.0, (settings.updates - update) / falling) if falling else 1.0


@dataclass(frozen=True)
class Gradient:
    """Of the log-likelihood, laid out like a model's values."""

    values: Tensor
    hidden_means: Tensor  # Over the minibatch.


class Optimiser:
    def __init__(self, settings: Settings, data: Record, velocity: Tensor) -> None:
        def tensor(array: NDArray[np.floating]) -> Tensor:
            copy = np.ascontiguousarray(array)
            return torch.tensor(copy, dtype=torch.float32, device=velocity.device)

        self.settings, self.velocity = settings, velocity
        self.means = tensor(data["means"])
        self._shrinking = None
        if "directions" in data:
            directions = data["directions"]
            self._shrinking = tensor(directions.T), tensor(directions * (1 - data["kept"]))

    def _condition(self, model: Rbm, gradient: Gradient) -> None:
        weights, visible, hidden = model.shape.split(gradient.values)
        centre = self.settings.centre
        if centre:
            offsets = torch.stack([self.means, visible], 1)
            weights.addmm_(offsets, torch.stack([hidden, gradient.hidden_means]), alpha=-1)
        if self.settings.l2:
            weights.add_(model.shape.split(model.values)[0], alpha=-self.settings.l2)
        if self.settings.l1:  # The penalty is l1 / (2 · units) · Σ_μ (Σ_i |W_iμ|)².
            now = model.shape.split(model.values)[0]
            weights.addcmul_(now.sign(), now.abs().mean(0), value=-self.settings.l1)
        if self._shrinking:
            along, removed = self._shrinking
            weights.addmm_(removed, along @ weights, alpha=-1)
            visible.addmv_(removed, along @ visible, alpha=-1)
        if centre:
            visible.addmv_(weights, gradient.hidden_means, alpha=-1)
            hidden.addmv_(weights.T, self.means, alpha=-1)

    def step(self, model: Rbm, gradient: Gradient, rate: float, out: Tensor) -> None:
        """Write the step to `out`, which may be the gradient's own values; those are spent."""
        self._condition(model, gradient)
        momentum = self.settings.momentum
        torch.add(gradient.values, self.velocity, alpha=momentum, out=self.velocity)
        torch.add(gradient.values, self.velocity, alpha=momentum, out=out).mul_(rate)
