"""Exact answers in float64, by enumerating the smaller layer. Training never uses them."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import one_hot, softplus

from ptt_dist.model.rbm import Rbm, Shape

MAX_STATES = 1 << 20
MAX_TERMS = 1 << 30  # States times units of the other layer: some seconds of work.
_BLOCK = 1 << 21  # Numbers held at once.


def _letters(shape: Shape) -> int:
    return 2 if shape.is_binary else shape.visible[1]


def _costs(shape: Shape) -> tuple[float, float]:
    """The terms summed when the hidden, or the visible, layer is enumerated."""
    hidden, visible = (
        states * others if states <= MAX_STATES else float("inf")
        for states, others in (
            (2 ** min(shape.hidden, 64), shape.sites),
            (_letters(shape) ** min(shape.sites, 64), shape.hidden),
        )
    )
    return hidden, visible


def is_enumerable(shape: Shape) -> bool:
    return min(_costs(shape)) <= MAX_TERMS


def digits(numbers: Tensor, base: int, places: int) -> Tensor:
    """(numbers, places), most significant first."""
    return numbers[:, None] // base ** torch.arange(places - 1, -1, -1) % base


def _as_potts(model: Rbm) -> tuple[Tensor, Tensor, Tensor]:
    """W, a and b, with a binary unit as two states of which the first has no parameters."""
    model = model.to("cpu")
    weights, visible_bias = model.weights.double(), model.visible_bias.double()
    if model.shape.is_binary:
        weights = torch.stack([torch.zeros_like(weights), weights], 1)
        visible_bias = torch.stack([torch.zeros_like(visible_bias), visible_bias], 1)
    return weights, visible_bias, model.hidden_bias.double()


def independent_log_z(model: Rbm) -> float:
    """log Z of a model whose weights are zero."""
    _, visible_bias, hidden_bias = _as_potts(model)
    visible = np.logaddexp.reduce(visible_bias.numpy(), axis=1)
    return float(visible.sum() + np.logaddexp(0, hidden_bias.numpy()).sum())


def energies(model: Rbm, rows: NDArray[np.uint8] | Tensor) -> Tensor:
    """H(v) of each row, from the parameters as they are, unrounded."""
    weights, visible_bias, hidden_bias = _as_potts(model)
    states = rows if isinstance(rows, Tensor) else torch.tensor(rows)
    parts = []
    for block in states.split(max(1, _BLOCK // max(visible_bias.numel(), len(hidden_bias)))):
        units = one_hot(block.long(), visible_bias.shape[1]).flatten(1).double()
        hidden_part = softplus(units @ weights.flatten(0, 1) + hidden_bias, threshold=40).sum(1)
        parts.append(-units @ visible_bias.flatten() - hidden_part)
    return torch.cat(parts)


class Enumeration:
    """The exact distribution of a model for which `is_enumerable` holds."""

    def __init__(self, model: Rbm) -> None:
        if not is_enumerable(model.shape):
            raise ValueError(f"both layers of {model.shape} are too large to enumerate")
        self.model = model
        hidden_cost, visible_cost = _costs(model.shape)
        self._by_hidden = hidden_cost <= visible_cost

    @cached_property
    def _log_weights(self) -> Tensor:
        return self._hidden_log_weights() if self._by_hidden else self._visible_log_weights()

    @property
    def log_z(self) -> float:
        return float(self._log_weights.logsumexp(0))

    def log_likelihood(self, rows: NDArray[np.uint8]) -> float:
        return -float(energies(self.model, rows).mean()) - self.log_z

    def sample(self, count: int, seed: int) -> NDArray[np.uint8]:
        generator, shape = np.random.default_rng(seed), self.model.shape
        probabilities = self._log_weights.softmax(0).numpy()
        numbers = torch.from_numpy(generator.choice(len(probabilities), count, p=probabilities))
        if not self._by_hidden:
            return digits(numbers, _letters(shape), shape.sites).byte().numpy()
        weights, visible_bias, _ = _as_potts(self.model)
        rows = []
        for block in numbers.split(max(1, _BLOCK // visible_bias.numel())):
            hidden = digits(block, 2, shape.hidden).double()
            logits = torch.einsum("nj,iqj->niq", hidden, weights) + visible_bias
            uniform = torch.from_numpy(generator.random((len(block), shape.sites, 1)))
            rows.append((logits.softmax(2).cumsum(2)[:, :, :-1] < uniform).sum(2).byte())
        return torch.cat(rows).numpy()

    def _visible_log_weights(self) -> Tensor:
        letters, sites = _letters(self.model.shape), self.model.shape.sites
        blocks = torch.arange(letters**sites).split(1 << 16)
        return -torch.cat([energies(self.model, digits(b, letters, sites)) for b in blocks])

    def _hidden_log_weights(self) -> Tensor:
        """With h in two halves, a site's sum over its letters is a small matrix product."""
        weights, visible_bias, hidden_bias = _as_potts(self.model)
        cut = len(hidden_bias) // 2
        first, second = (
            digits(torch.arange(2**size), 2, size).double()
            for size in (cut, len(hidden_bias) - cut)
        )
        total = (first @ hidden_bias[:cut])[:, None] + second @ hidden_bias[cut:]
        sites = max(1, _BLOCK // total.numel())
        for block, bias in zip(weights.split(sites), visible_bias.split(sites), strict=True):
            left = (block[:, :, :cut] @ first.T + bias[:, :, None]).transpose(1, 2)
            right = block[:, :, cut:] @ second.T
            left_top, right_top = left.amax(2, keepdim=True), right.amax(1, keepdim=True)
            sums = (left - left_top).exp() @ (right - right_top).exp()
            total += sums.log_().sum(0) + left_top.sum(0) + right_top.sum(0)
        return total.flatten()
