"""Conditioning on some sites."""

import re
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from ptt_dist.errors import InputError
from ptt_dist.model.rbm import Rbm

FREE = "?"


@dataclass(frozen=True, eq=False)
class Clamp:
    sites: NDArray[np.int64]
    states: NDArray[np.uint8]

    @classmethod
    def parse(cls, text: str, letters: str, sites: int) -> "Clamp":
        """Either a whole row with `?` at the free sites, or items such as `12=W,30=GKS`."""
        row = list("".join(text.split()))
        if "=" in text:
            row = [FREE] * sites
            for item in "".join(text.split()).split(","):
                match = re.fullmatch(r"(\d{1,9})=(.+)", item)
                if not match or not 1 <= int(match[1]) <= sites + 1 - len(match[2]):
                    raise InputError(
                        f"--clamp: {item!r} does not fit the model's {sites} columns. Write "
                        "COLUMN=LETTERS, with columns counted from 1, such as 12=W,30=GKS."
                    )
                for site, letter in enumerate(match[2], int(match[1]) - 1):
                    if row[site] not in (FREE, letter):
                        raise InputError(f"--clamp gives column {site + 1} two letters. Give one.")
                    row[site] = letter
        if len(row) != sites:
            raise InputError(
                f"--clamp has {len(row)} letters, but the model has {sites} columns. Give a whole "
                f"row with {FREE} at the free sites, or items such as 12=W,30=GKS."
            )
        given = {site: letter for site, letter in enumerate(row) if letter != FREE}
        fixed = {site: c if c in letters else c.upper() for site, c in given.items()}
        for site, letter in fixed.items():
            if letter not in letters:
                raise InputError(
                    f"--clamp: {row[site]!r} at column {site + 1} is not among the model's letters "
                    f"{letters}. Write {FREE} for a site that is to be sampled."
                )
        states = [letters.index(letter) for letter in fixed.values()]
        return cls(np.array(list(fixed), np.int64), np.array(states, np.uint8))

    def condition(self, model: Rbm) -> Rbm:
        """The free sites' distribution given the clamped ones, which keep no parameters."""
        model = Rbm(model.shape, model.values.cpu().clone())
        weights = model.weights.numpy()
        if model.shape.is_binary:
            inputs = weights[self.sites[self.states == 1]]
        else:
            inputs = weights[self.sites, self.states]
        model.hidden_bias.add_(torch.from_numpy(inputs.sum(0, np.float64)))
        weights[self.sites] = model.visible_bias.numpy()[self.sites] = 0
        return model

    def impose(self, rows: NDArray[np.uint8]) -> NDArray[np.uint8]:
        rows = rows.copy()
        rows[:, self.sites] = self.states
        return rows
