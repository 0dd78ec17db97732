"""Annealed importance sampling (AIS) from several starts, each of which may find other modes.

A start is a model without weights. Each run is an unbiased estimate of Z within any region, but a
useful one only where its particles go. So the space is cut into one region per start, and each
region averages the runs by how well they covered it in a pilot. Because the pilot is independent,
the sum stays unbiased: it can miss mass, but exceeds Z by d nats with a chance under e^−d.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logsumexp
from torch import Tensor

from ptt_dist.kernels.counters import derive
from ptt_dist.model.exact import independent_log_z
from ptt_dist.model.rbm import Rbm, Shape
from ptt_dist.sampling.estimate import Floats
from ptt_dist.sampling.team import Team

SWEEPS_PER_STEP = 1.5  # A step is a sweep and one more product.
_STRIDE = 32  # Steps between the ranks' meetings, so that none waits long.


@dataclass(frozen=True, eq=False)
class Start:
    name: str
    visible_bias: NDArray[np.float32]  # (units,)
    hidden_bias: NDArray[np.float32]

    def model(self, shape: Shape) -> Rbm:
        model = Rbm(shape, torch.zeros(shape.size))
        _, visible, hidden = shape.split(model.values)
        visible.copy_(torch.from_numpy(self.visible_bias))
        hidden.copy_(torch.from_numpy(self.hidden_bias))
        return model

    def towards(self, model: Rbm, fraction: float) -> Rbm:
        """The model `fraction` of the way from here, without a copy of this one's zero weights."""
        values = model.values * fraction
        biases = torch.from_numpy(np.concatenate([self.visible_bias, self.hidden_bias]))
        values[-len(biases) :] += (biases * (1 - fraction)).to(values.device)
        return Rbm(model.shape, values)


@dataclass(frozen=True, eq=False)
class Particles:
    states: NDArray[np.uint8]
    log_weights: Floats  # Within one run, the mean weight estimates Z.
    runs: NDArray[np.int64]  # The start that each comes from.


def _anneal_one(
    team: Team, start: Start, model: Rbm, states: Tensor, log_weights: Tensor, steps: int, key: int
) -> Iterator[None]:
    """Fill `states` and `log_weights`, which start as zeros. Yields after each step."""
    log_weights += independent_log_z(start.model(model.shape))
    for step in range(steps + 1):
        # Steps shorten towards the model, where the weights make the gaps widest.
        fraction = math.sin(step / steps * math.pi / 2) / 2 + step / steps / 2
        machine = start.towards(model, fraction if step < steps else 1).prepare(team.kernels)
        fields, energy = machine.evaluate(states)
        if step:
            log_weights -= energy
        if step < steps:
            log_weights += machine.sweep(states, fields, derive(key, step), 0, 1)
            team.world.meter.counts["audit_sweeps"] += len(states)
        del machine, fields  # Many runs are under way at once.
        yield


def anneal(
    team: Team, model: Rbm, starts: Sequence[Start], counts: Sequence[int], steps: int, key: int
) -> Particles:
    """Run `counts[j]` particles from start j. Whole runs are dealt to the ranks, longest first."""
    ends, loads = np.cumsum(counts), [0] * team.world.size
    states = team.zeros(ends[-1], model.shape.sites, dtype=torch.uint8)
    log_weights, model = team.zeros(ends[-1]), model.to(team.world.device)
    mine = []
    for run in sorted(np.flatnonzero(counts).tolist(), key=lambda run: -counts[run]):
        rank = loads.index(min(loads))
        loads[rank] += counts[run]
        if rank == team.world.rank:
            span = slice(ends[run] - counts[run], ends[run])
            own = states[span], log_weights[span]
            mine.append(_anneal_one(team, starts[run], model, *own, steps, derive(key, run)))
    for _ in range(0, steps + 1, _STRIDE):
        for under_way in mine:
            deque(islice(under_way, _STRIDE), 0)
        team.world.combine()
        team.stop_if_agreed()
    team.world.add_up(states)
    gathered = team.world.combine(log_weights)
    return Particles(states.cpu().numpy(), gathered, np.repeat(np.arange(len(counts)), counts))


def _regions(model: Rbm, starts: Sequence[Start], particles: Particles) -> NDArray[np.int64]:
    centres = torch.from_numpy(np.stack([start.hidden_bias for start in starts])).sigmoid()
    return torch.cdist(model.hidden_means(particles.states).cpu(), centres).argmin(1).numpy()


def coverage(model: Rbm, starts: Sequence[Start], pilot: Particles) -> Floats:
    """(runs, regions): the effective samples that each of a run's particles gave a region."""
    regions, table = _regions(model, starts, pilot), np.zeros((len(starts), len(starts)))
    for run, region in set(zip(pilot.runs.tolist(), regions.tolist(), strict=True)):
        here = pilot.log_weights[(pilot.runs == run) & (regions == region)]
        effective = np.exp(2 * logsumexp(here) - logsumexp(2 * here))
        table[run, region] = effective / (pilot.runs == run).sum()
    return table + 1e-6  # A region that nothing reached is shared evenly.


@dataclass(frozen=True, eq=False)
class Weighted:
    """Particles as one weighted sample of the model."""

    particles: Particles
    log_z: float
    weights: Floats  # They add up to 1.

    @classmethod
    def combine(
        cls, model: Rbm, starts: Sequence[Start], particles: Particles, covered: Floats
    ) -> "Weighted":
        counts = np.bincount(particles.runs, minlength=len(starts))
        per_particle = covered / (covered * counts[:, None]).sum(0)
        parts = per_particle[particles.runs, _regions(model, starts, particles)]
        terms = particles.log_weights + np.log(parts)
        log_z = float(logsumexp(terms))
        return cls(particles, log_z, np.exp(terms - log_z))

    def _spread(self, terms: Floats) -> float:
        """The standard error of a sum over particles, which are independent within each run."""
        runs = self.particles.runs
        means = np.bincount(runs, terms) / np.bincount(runs).clip(min=1)
        return float(np.sqrt(np.square(terms - means[runs]).sum()))

    @property
    def error(self) -> float:
        return self._spread(self.weights)

    def share(self, chosen: NDArray[np.bool_]) -> tuple[float, float]:
        """The model's mass on the chosen particles' part of the space, and its standard error."""
        share = float(self.weights[chosen].sum())
        return share, self._spread(self.weights * (chosen - share))
