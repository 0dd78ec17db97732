"""The RBM's parameters: p(v, h) = exp(v·W·h + a·v + b·h) / Z, with binary h."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ptt_dist.kernels.interface import Kernels, Machine, round_weights
from ptt_dist.kernels.reference import one_hot


@dataclass(frozen=True)
class Shape:
    """`visible` is (sites,) for binary units and (sites, q) for q states."""

    visible: tuple[int, ...]
    hidden: int

    @property
    def sites(self) -> int:
        return self.visible[0]

    @property
    def units(self) -> int:
        return math.prod(self.visible)

    @property
    def is_binary(self) -> bool:
        return len(self.visible) == 1

    @property
    def size(self) -> int:
        return (self.units + 1) * self.hidden + self.units

    def split(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Views of a flat vector as W (units, hidden), a (units,) and b (hidden,)."""
        pairs, visible, hidden = values.split_with_sizes(
            [self.units * self.hidden, self.units, self.hidden]
        )
        return pairs.view(self.units, self.hidden), visible, hidden


@dataclass(frozen=True, eq=False)
class Rbm:
    """W, a and b end to end in one float32 vector, which is never changed once in use."""

    shape: Shape
    values: Tensor

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        parts = [np.asarray(arrays[name]) for name in ("weights", "visible_bias", "hidden_bias")]
        values = torch.cat([torch.tensor(part, dtype=torch.float32).flatten() for part in parts])
        return cls(Shape(parts[1].shape, len(parts[2])), values)

    @classmethod
    def independent(cls, shape: Shape, frequencies: NDArray[np.float64]) -> Self:
        """The model without weights whose units have these frequencies, none of them 0 or 1."""
        logits = np.log(frequencies) - (np.log1p(-frequencies) if shape.is_binary else 0)
        model = cls(shape, torch.zeros(shape.size))
        model.visible_bias.copy_(torch.from_numpy(logits).view(shape.visible))
        return model

    @property
    def weights(self) -> Tensor:
        return self.shape.split(self.values)[0].view(*self.shape.visible, -1)

    @property
    def visible_bias(self) -> Tensor:
        return self.shape.split(self.values)[1].view(self.shape.visible)

    @property
    def hidden_bias(self) -> Tensor:
        return self.shape.split(self.values)[2]

    def arrays(self) -> dict[str, NDArray[np.float32]]:
        """The keys and shapes of the `.npz` format."""
        host = self.to("cpu")
        return {
            "weights": host.weights.numpy(),
            "visible_bias": host.visible_bias.numpy(),
            "hidden_bias": host.hidden_bias.numpy(),
        }

    def to(self, device: torch.device | str) -> "Rbm":
        return Rbm(self.shape, self.values.to(device))

    def rounded(self) -> "Rbm":
        """The model that the kernels sample, and that every log Z refers to."""
        model = Rbm(self.shape, self.values.clone())
        model.weights.copy_(round_weights(self.weights))
        return model

    def towards(self, other: "Rbm", fraction: float) -> "Rbm":
        """The model `fraction` of the way to `other`, with the same bits on every rank."""
        return Rbm(self.shape, self.values * (1 - fraction) + other.values * fraction)

    def hidden_means(self, rows: NDArray[np.uint8] | Tensor) -> Tensor:
        """⟨h⟩ given each row, in plain float32, whose last bits depend on the rows' number."""
        weights, _, hidden_bias = self.shape.split(self.values)
        states = rows if isinstance(rows, Tensor) else torch.tensor(rows, device=weights.device)
        blocks = states.split(256)
        inputs = [one_hot(block, self.shape.visible) @ weights for block in blocks]
        return (torch.cat(inputs) + hidden_bias).sigmoid_()

    def prepare(self, kernels: Kernels) -> Machine:
        weights, visible, hidden = self.shape.split(self.values.to(kernels.device))
        if not self.shape.is_binary:
            weights, visible = (
                weights.view(*self.shape.visible, -1),
                visible.view(self.shape.visible),
            )
        return kernels.prepare(weights, visible, hidden)
