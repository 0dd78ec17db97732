"""Models small enough to enumerate, and tests of samples against their exact distributions."""

import numpy as np
import torch
from scipy import stats

from ptt_dist.kernels.choice import choose_kernels
from ptt_dist.model.exact import digits, energies
from ptt_dist.model.rbm import Rbm, Shape
from ptt_dist.parallel.layout import Layout
from ptt_dist.parallel.world import World
from ptt_dist.sampling.team import Team

CPU = torch.device("cpu")
SHAPES = {"binary": Shape((5,), 3), "potts": Shape((3, 3), 3)}
FALSE_ALARM = 1e-4  # The chance that a right sampler fails one comparison with a new seed.


def solo_team(kernels="auto"):
    return Team(World(), Layout(1, 1), choose_kernels(CPU, 1, kernels))


def random_model(shape, seed, deviation=0.8):
    generator = torch.Generator().manual_seed(seed)
    return Rbm(shape, deviation * torch.randn(shape.size, generator=generator)).rounded()


def letters(shape):
    return 2 if shape.is_binary else shape.visible[1]


def random_states(shape, count, seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(letters(shape), (count, shape.sites), generator=generator).byte()


def all_states(shape):
    return digits(torch.arange(letters(shape) ** shape.sites), letters(shape), shape.sites).byte()


def probabilities(model):
    return (-energies(model, all_states(model.shape))).softmax(0).numpy()


def state_numbers(shape, states):
    return np.asarray(states, np.int64) @ letters(shape) ** np.arange(shape.sites - 1, -1, -1)


def fits(model, states, correlation_time=1, distribution=None):
    """Pearson's test, with the rarest states pooled until ten samples are expected of them.

    Correlated samples count as `correlation_time` times fewer. `distribution` replaces the model's.
    """
    expected = (probabilities(model) if distribution is None else distribution) * len(states)
    seen = np.bincount(state_numbers(model.shape, states), minlength=len(expected))
    order = np.argsort(expected)
    starts = [0, *range(max(1, int((expected < 10).sum()) + 1), len(expected))]
    expected, seen = (np.add.reduceat(counts[order], starts) for counts in (expected, seen))
    statistic = ((seen - expected) ** 2 / expected).sum() / correlation_time
    return stats.chi2.sf(statistic, len(expected) - 1) > FALSE_ALARM


def trajectory(shape, seed, rungs=4, deviation=1.0):
    """Models from one without weights to a rugged one, as training would leave them."""
    last, models = random_model(shape, seed, deviation), []
    for strength in np.linspace(0, 1, rungs):
        model = Rbm(shape, last.values.clone())
        model.weights.mul_(strength)
        models.append(model.rounded())
    return models


def two_modes(sites, strength, tilt):
    """All zeros or all ones. At a strength of 3, Gibbs sampling stays where it is."""
    return Rbm.from_arrays(
        {
            "weights": np.full((sites, 2), strength),
            "visible_bias": np.full(sites, -strength + tilt / sites),
            "hidden_bias": np.full(2, -strength * sites / 2),
        }
    ).rounded()
