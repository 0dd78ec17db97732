"""Where the audit's annealing starts: independent sites, each cluster, and the heaviest modes."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import softplus

from ptt_dist.data.clusters import Clusters
from ptt_dist.data.summary import site_frequencies
from ptt_dist.model.rbm import Rbm, Shape
from ptt_dist.sampling.anchors import LEVELS, find_anchors
from ptt_dist.sampling.annealing import Start

MODES, MODE_CANDIDATES = 15, 256


def _from_rows(name: str, model: Rbm, rows: NDArray[np.uint8], clusters: Clusters) -> Start:
    """Both layers keep the means that the rows give them, so the path stays near the rows."""
    count, alphabet = len(rows), clusters.alphabet
    frequencies = (site_frequencies(rows, alphabet) * count + 1 / alphabet.states) / (count + 1)
    visible = Rbm.independent(Shape(model.shape.visible, 1), frequencies).visible_bias
    hidden = model.hidden_means(rows).mean(0).logit(1e-6).cpu()
    return Start(name, visible.flatten().numpy(), hidden.numpy())


def _heaviest_modes(model: Rbm, rows: NDArray[np.uint8], key: int) -> list[Start]:
    """Mean-field states near `rows`, by the lower bound on their mass."""
    means = torch.from_numpy(find_anchors(model, rows, MODE_CANDIDATES, key)).float() / LEVELS
    weights, visible_bias, hidden_bias = model.shape.split(model.values.cpu())
    logits = torch.addmm(visible_bias, means, weights.T).view(-1, *model.shape.visible)
    if model.shape.is_binary:
        norms, units = softplus(logits), logits.sigmoid()
    else:
        norms, units = logits.logsumexp(2), logits.softmax(2).flatten(1)
    entropy = (torch.special.entr(means) + torch.special.entr(1 - means)).sum(1)
    order = (norms.sum(1) + means @ hidden_bias + entropy).argsort(descending=True, stable=True)
    hidden = torch.addmm(hidden_bias, units, weights)
    return [
        Start(f"mode {place}", logits[index].flatten().numpy(), hidden[index].numpy())
        for place, index in enumerate(order[:MODES], 1)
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
