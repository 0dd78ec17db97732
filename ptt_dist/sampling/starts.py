"""Where the audit's annealing starts: independent sites, each cluster, and the heaviest modes."""

import numpy as np
import torch
from numpy.typing import NDArray

from ptt_dist.data.clusters import Clusters
from ptt_dist.data.summary import site_frequencies
from ptt_dist.model.mean_field import LEVELS, Profiles, find_modes
from ptt_dist.model.rbm import Rbm, Shape
from ptt_dist.sampling.annealing import Start

MODES = 15


def _from_rows(name: str, model: Rbm, rows: NDArray[np.uint8], clusters: Clusters) -> Start:
    """Both layers keep the means that the rows give them, so the path stays near the rows."""
    count, alphabet = len(rows), clusters.alphabet
    frequencies = (site_frequencies(rows, alphabet) * count + 1 / alphabet.states) / (count + 1)
    visible = Rbm.independent(Shape(model.shape.visible, 1), frequencies).visible_bias
    hidden = model.hidden_means(rows).mean(0).logit(1e-6).cpu()
    return Start(name, visible.flatten().numpy(), hidden.numpy())


def _heaviest_modes(model: Rbm, rows: NDArray[np.uint8], key: int) -> list[Start]:
    means = torch.from_numpy(find_modes(model, rows, 2 * MODES, key)[:MODES]).float() / LEVELS
    model = model.to("cpu")
    profiles = Profiles.given(model, means)
    visible, hidden = profiles.logits, profiles.hidden_logits(model)
    return [
        Start(f"mode {k + 1}", visible[k].numpy(), hidden[k].numpy()) for k in range(len(means))
    ]


def choose_starts(
    model: Rbm, rows: NDArray[np.uint8], drifted: NDArray[np.uint8], clusters: Clusters, key: int
) -> list[Start]:
    """`rows` are some of the data, and `drifted` is where Gibbs sampling took them."""
    labels = clusters.assign(rows)
    return [
        _from_rows("independent sites", model, rows, clusters),
        *(
            _from_rows(f"cluster {k + 1}", model, rows[labels == k], clusters)
            for k in np.unique(labels)
        ),
        *_heaviest_modes(model, np.concatenate([rows, drifted]), key),
    ]
