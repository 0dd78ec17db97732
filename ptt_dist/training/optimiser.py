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
    """1, then falling over the last share of the updates. A line reaches 0 just after the last."""
    falling = settings.decay * settings.updates
    if settings.schedule == "constant" or not falling:
        return 1.0
    if settings.schedule == "1/t":
        return min(1.0, max(1.0, settings.updates - falling) / (update + 1))
    return min(1.0, (settings.updates - update) / falling)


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

    def condition(self, model: Rbm, gradient: Gradient) -> None:
        """Centre, penalise and shrink the gradient in place."""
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

    def step(self, gradient: Tensor, rate: float) -> None:
        """Turn the conditioned gradient into the step, in place."""
        if momentum := self.settings.momentum:
            torch.add(gradient, self.velocity, alpha=momentum, out=self.velocity)
            gradient.add_(self.velocity, alpha=momentum)
        gradient.mul_(rate)
