"""The change in log-likelihood of every single substitution of one row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptt_dist.analysis.answers.query import Query
from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.table import row_blocks
from ptt_dist.model.rbm import Rbm


def substitution_effects(model: Rbm, row: NDArray[np.uint8]) -> NDArray[np.float64]:
    """(sites, states): H(row) − H(row with that state at that site)."""
    weights, bias = model.weights.numpy(), model.visible_bias.numpy().astype(np.float64)
    if model.shape.is_binary:
        weights, bias = (np.stack([np.zeros_like(part), part], 1) for part in (weights, bias))
    sites = np.arange(len(row))
    own = weights[sites, row]
    fields = own.sum(0, np.float64) + model.hidden_bias.numpy()
    effects, before = bias - bias[sites, row][:, None], np.logaddexp(0, fields)
    for block in row_blocks(len(row), weights[0].size):
        changed = fields + (weights[block].astype(np.float64) - own[block, None])
        effects[block] += (np.logaddexp(0, changed) - before).sum(2)
    return effects


@dataclass(frozen=True, eq=False)
class Scan:
    """Over the columns where the query has a residue, and the letters other than the gap."""

    query: Query
    columns: NDArray[np.int64]  # From 0.
    labels: list[str]  # Of those columns: a residue's number, or a site's name.
    original: str
    letters: str
    effects: NDArray[np.float64]  # (columns, letters)

    @classmethod
    def of(cls, model: Rbm, alphabet: Alphabet, query: Query) -> "Scan":
        gap = alphabet.letters.find("-")
        columns = np.flatnonzero(query.row.astype(np.int64) != gap)
        states = [state for state in range(alphabet.states) if state != gap]
        effects = substitution_effects(model, query.row)[columns][:, states]
        labels = [query.labels[column] for column in columns]
        letters = alphabet.letters.replace("-", "")
        return cls(query, columns, labels, alphabet.decode(query.row[columns]), letters, effects)

    def table(self) -> NDArray[Any]:
        # Between digits or beside a name, `A42G` could not be taken apart.
        plain = self.letters.isalpha() and all(label.isdecimal() for label in self.labels)
        form = "{1}{0}{2}" if plain else "{0}:{1}>{2}"
        lines = [
            (form.format(label, old, new), column + 1, effect)
            for column, label, old, effects in zip(
                self.columns, self.labels, self.original, self.effects, strict=True
            )
            for new, effect in zip(self.letters, effects, strict=True)
            if new != old
        ]
        width = max((len(line[0]) for line in lines), default=1)
        fields = [("mutation", f"U{width}"), ("column", "i8"), ("delta_log_likelihood", "f8")]
        return np.array(lines, fields)
