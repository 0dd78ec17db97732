"""Temperature tempering: the one ladder, with the rungs βW, βa, βb from β = 0 to 1."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import torch
from numpy.typing import NDArray

from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.chains import Population
from ptt_dist.sampling.ladder import Ladder
from ptt_dist.sampling.sources import IndependentSites
from ptt_dist.sampling.team import Team

Floats = NDArray[np.float64]
_LEAST_REJECTION = 1e-3  # So that links which always swap keep some width.


def tempered_ladder(
    team: Team,
    model: Rbm,
    betas: Floats,
    chains: int,
    key: int,
    clock: int = 0,
    populations: Sequence[Population] = (),
) -> Ladder:
    """β = 0 is the source, sampled exactly. `populations` are the other rungs', if any."""
    hot = IndependentSites(Rbm(model.shape, torch.zeros(model.shape.size)))
    rungs = [(model, each) for _, each in zip_longest(betas[1:], populations)]
    ladder = Ladder(team, hot, rungs, chains, key, clock)
    ladder.temper(model.prepare(team.kernels), betas.tolist())
    return ladder


def equalised(betas: Floats, acceptances: Floats) -> Floats:
    """`betas` moved half of the way to where all links would swap equally often.

    A link's rejection rate is about proportional to its length, so the rates' running sum measures
    distance along the ladder. The new rungs are evenly spaced in that distance.
    """
    distances = np.concatenate([[0], np.cumsum(1 + _LEAST_REJECTION - acceptances)])
    targets = np.interp(np.linspace(0, distances[-1], len(betas)), distances, betas)
    return (betas + targets) / 2
