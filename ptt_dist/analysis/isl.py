"""The indirect sampling likelihood (ISL): how well a model's samples cover held-out images."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ptt_dist.analysis.drawing import draw_samples
from ptt_dist.analysis.sample_request import Request
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.read import load_table
from ptt_dist.data.table import Table
from ptt_dist.errors import InputError
from ptt_dist.kernels.counters import derive, unit_uniforms
from ptt_dist.model.mean_field import Profiles
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.team import Team
from ptt_dist.training.dataset import DataSource

SIGMA, LEVELS = 0.16, 256  # The window's width, on grey levels divided by LEVELS.
_BLOCK = 1000


@dataclass(frozen=True)
class Isl:
    """Nats per image, and the standard error over the images."""

    value: float
    error: float


def read_images(saved: SavedModel, source: DataSource) -> Table:
    if not saved.alphabet.is_binary:
        raise InputError(
            f"{saved.folder.path} models {saved.alphabet.name} data, but ISL is for images. "
            "Leave out --isl."
        )
    options = saved.settings.model_copy(update={"coding": "grey", "array_name": None})
    return load_table(source, saved.alphabet, saved.model.shape.sites, options)


def intensities(images: Table) -> Tensor:
    """From 0 to 1. Images that are black and white stay so."""
    if images.grey_levels is None:
        return torch.from_numpy(images.rows).float()
    return torch.from_numpy(images.grey_levels) / LEVELS


def parzen(centres: Tensor, images: Tensor) -> Isl:
    """The log density of `images` under an even mixture of Gaussians around `centres`."""
    norm = math.log(len(centres)) + centres.shape[1] * math.log(SIGMA * math.sqrt(2 * math.pi))
    blocks = images.to(centres.device).split(_BLOCK)
    exponents = (torch.cdist(block, centres).square_().div_(-2 * SIGMA**2) for block in blocks)
    logs = torch.cat([each.logsumexp(1) for each in exponents]).double() - norm
    return Isl(float(logs.mean()), float(logs.std(correction=0)) / math.sqrt(len(logs)))


def visible_means(model: Rbm, rows: NDArray[np.uint8], key: int) -> Tensor:
    """Each sample as a grey image: ⟨v⟩ given one draw of its hidden units."""
    means = model.hidden_means(rows)
    hidden = unit_uniforms(key, range(len(rows)), means.shape[1], means.device) < means
    return Profiles.given(model, hidden.float()).means


def grey_samples(team: Team, saved: SavedModel, images: Table, request: Request) -> Tensor:
    """`gibbs-data` starts from `images`, as in the poster's GIBBS (TEST)."""
    rows = draw_samples(team, saved, replace(request, starts=images.rows), None, False).rows
    assert rows is not None
    return visible_means(saved.model.to(team.world.device), rows, derive(request.seed, -5))
