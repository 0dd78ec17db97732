"""The first checkpoint of a run, and the figures that go with a model in any checkpoint."""

import math
from dataclasses import asdict, dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from ptt_dist.data.summary import landmark_rows
from ptt_dist.kernels.counters import derive
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.reservoir import BuildPlan
from ptt_dist.sampling.trajectory import FIRST
from ptt_dist.storage.folder import RunFolder
from ptt_dist.storage.records import Record, read_record
from ptt_dist.training.keys import Branch
from ptt_dist.training.settings import Settings

INITIAL_DEVIATION = 0.01
SEEDED_DEVIATION = 0.9  # Of a seeded unit's input, over the data.


@dataclass(frozen=True)
class Score:
    """A model's figures. They are None where the method gives no log Z, or nothing is held out."""

    update: int
    rungs: int
    log_z: float | None = None
    log_z_error: float | None = None
    train_log_likelihood: float | None = None
    test_log_likelihood: float | None = None

    @property
    def log_likelihood(self) -> float | None:
        """Of the held-out rows if there are any, else of the training rows."""
        held_out = self.test_log_likelihood
        return self.train_log_likelihood if held_out is None else held_out


@dataclass
class Counters:
    update: int = 0
    halvings: int = 0  # Of the step, by rewinds.
    sound_rungs: int = 0  # Since the step last changed.
    seconds: float = 0.0  # Over all attempts.
    finished: bool = False
    overfitting: int = 0  # Scores in a row that showed it.
    ended_early: bool = False  # By `overfit = "stop"`.

    def complete(self, updates: int) -> bool:
        """Whether a run that is set to `updates` has nothing left to do."""
        return self.finished and (self.update == updates or self.ended_early)


def reservoir_key(settings: Settings) -> int:
    return derive(settings.seed, Branch.RESERVOIR)


def build_plan(settings: Settings, data: NDArray[np.uint8]) -> BuildPlan:
    landmarks = landmark_rows(data, settings.jumps) if settings.jumps else None
    moves = settings.anchors, settings.flips, landmarks
    return BuildPlan(settings.reservoir, settings.chains, reservoir_key(settings), *moves)


def initial_model(folder: RunFolder, seed: int) -> Rbm:
    """Small random weights, with biases that cancel their mean: close to the first rung.

    Up to half of the units also start along one stiff direction each. From noise alone they would
    all settle on the first few, and leave the smaller subpopulations unlearned.
    """
    independent = Rbm.from_arrays(read_record(folder.rung(FIRST)))
    summary = read_record(folder.data("summary"))
    shape, means = independent.shape, summary["means"]
    # The energy gap to the first rung has a variance of about hidden · (field's variance)² / 32.
    spread = max(float((means * (1 - means)).sum()), 1.0)
    deviation = min(INITIAL_DEVIATION, math.sqrt(1 / (spread * math.sqrt(shape.hidden))))
    generator = np.random.default_rng(derive(seed, Branch.WEIGHTS) % 2**64)
    draws = generator.normal(0, deviation, (shape.units, shape.hidden))
    if "directions" in summary:
        seeded = min(shape.hidden // 2, len(summary["variances"]))
        lengths = SEEDED_DEVIATION / np.sqrt(summary["variances"][:seeded])
        draws[:, :seeded] += summary["directions"][:, :seeded] * lengths
    model = Rbm(shape, independent.values.clone())
    weights, visible, hidden = shape.split(model.values)
    weights += torch.from_numpy(draws)
    visible -= torch.from_numpy(draws.sum(1) / 2)
    hidden -= torch.from_numpy((draws * means[:, None]).sum(0))
    return model


def first_checkpoint(folder: RunFolder, seed: int) -> Record:
    model = initial_model(folder, seed)
    return {
        "counters": asdict(Counters()),
        "last": {**model.arrays(), "score": asdict(Score(0, 0))},
        "best": None,
        "audit": None,
        "watchdog": None,
        "velocity": np.zeros(model.shape.size, np.float32),
        "rungs": [FIRST],
        "sampler": {},
    }
