"""Times the parts of an update beside the PyTorch reference and the bare matrix products."""

import logging
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import torch

from ptt_dist.analysis.run import Run
from ptt_dist.analysis.speed.clock import processor_name, seconds_of
from ptt_dist.analysis.speed.products import Arithmetic, Products, time_products
from ptt_dist.analysis.speed.trial import Trial, Window, run_trial, using_threads
from ptt_dist.data.alphabet import BINARY, Alphabet
from ptt_dist.data.generate import generate_family
from ptt_dist.data.table import Table
from ptt_dist.errors import InputError
from ptt_dist.kernels.choice import choose_kernels
from ptt_dist.kernels.interface import Kernels
from ptt_dist.model.rbm import Rbm, Shape
from ptt_dist.parallel.connect import choose_device
from ptt_dist.parallel.launcher import Launch, default_threads
from ptt_dist.parallel.layout import Layout
from ptt_dist.parallel.world import World
from ptt_dist.sampling.ladder import swap_mask
from ptt_dist.sampling.team import Team
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training.dataset import StoredRows
from ptt_dist.training.memory import require_memory
from ptt_dist.training.settings import Resources, Settings, checked

log = logging.getLogger("ptt_dist")
PAPER_SHAPES = ("805x100", "784x500", "272x21x1000")
ROWS, PCD_SWEEPS = 2000, 10
# Few chains and a generous cap, so that the weights grow within seconds.
BRIEF_TRAINING = {"chains": 128, "batch": 128, "sweeps": 2, "step_cap": 1.0}
BRIEF_UPDATES = 100
_LETTERS = "".join(map(chr, range(ord("!"), ord("~") + 1)))
_ARITHMETICS: tuple[Arithmetic, ...] = ("kernel", "int8", "float32")


@dataclass(frozen=True)
class Timing:
    """Seconds for all the chains. None where the code has no such part."""

    shape: str
    code: str  # "ptt-dist", "reference", or "products" with their arithmetic
    model: str | None  # "fresh" or "trained"; products take the same time on any.
    sweep: float
    swap: float  # On one link.
    gradient: float
    optimiser: float | None
    update: float  # A whole PCD-10 update, with a batch of as many rows as chains.


@dataclass(frozen=True)
class Bench:
    """What `bench` timed, and on what."""

    processor: str
    device: str
    threads: int
    kernels: str
    chains: int
    timings: list[Timing]


def parse_shape(text: str) -> Shape:
    match = re.fullmatch(r"(\d{1,7})[x×](?:(\d{1,3})[x×])?(\d{1,5})", text.strip().lower())
    sites, letters, hidden = (int(n) if n else None for n in match.groups()) if match else (0, 0, 0)
    if not sites or not hidden or not (letters is None or 2 <= letters <= len(_LETTERS)):
        raise InputError(
            f"--shape {text!r} is not a shape. Write SITESxHIDDEN for binary data, such as "
            f"805x100, or SITESxLETTERSxHIDDEN with 2 to {len(_LETTERS)} letters."
        )
    return Shape((sites, letters) if letters else (sites,), hidden)


def _name(shape: Shape) -> str:
    return "x".join(map(str, (*shape.visible, shape.hidden)))


def _family(shape: Shape) -> Table:
    alphabet = BINARY if shape.is_binary else Alphabet(_LETTERS[: shape.visible[1]])
    return generate_family(ROWS, shape.sites, alphabet).table


@dataclass(frozen=True)
class _Case:
    table: Table
    shape: Shape
    settings: Settings
    seconds: float  # To spend on one figure.

    def train(
        self, kernels: Kernels, window: Window, start: Rbm | None, **changes: float
    ) -> tuple[Trial, Rbm]:
        team = Team(World(device=kernels.device), Layout(1, 1), kernels)
        settings = self.settings.model_copy(update=changes)
        with tempfile.TemporaryDirectory(prefix="ptt-dist-") as scratch:
            return run_trial(team, lambda: self.table, settings, window, Path(scratch), start)

    def _sweep_and_swap(self, kernels: Kernels, model: Rbm) -> tuple[float, float]:
        machine, device, chains = model.prepare(kernels), kernels.device, self.settings.chains
        rows = np.arange(2 * chains) % len(self.table.rows)
        both = torch.from_numpy(self.table.rows[rows]).to(device).split(chains)
        lower, upper = ((states, *machine.evaluate(states)) for states in both)
        keys = count()

        def sweep() -> None:
            machine.sweep(upper[0], upper[1], next(keys), 0, 1)

        def swap() -> None:
            offers = [(s.clone(), *machine.evaluate(s)) for s, _, _ in (upper, lower)]
            # One model stands for both rungs, so the gaps are made up: they accept 37%.
            gap = offers[0][2] - upper[2]
            mask = swap_mask(gap * 0 + 1, gap * 0, kernels.uniform(next(keys), 0, chains))
            for offer, held in zip(offers, (lower, upper), strict=True):
                kernels.copy_rows(mask, offer, held)

        return seconds_of(sweep, device, self.seconds), seconds_of(swap, device, self.seconds / 2)

    def timing(self, kernels: Kernels, code: str, trained: Rbm | None) -> Timing:
        # On a processor the reference has nothing to load, and an update can take many seconds.
        warm = 0 if code == "reference" and kernels.device.type == "cpu" else 2
        trial, last = self.train(kernels, Window(warm, 50, seconds=2 * self.seconds), trained)
        parts, model = trial.ranks[0].inside, "trained" if trained else "fresh"
        sweep, swap = self._sweep_and_swap(kernels, trained or last)
        rest = parts["gradient"], parts["optimiser"], trial.update_seconds
        return Timing(_name(self.shape), code, model, sweep, swap, *rest)

    def products(self, device: torch.device, threads: int) -> Iterator[Timing]:
        for arithmetic in _ARITHMETICS:
            bare = time_products(self.shape, self.settings.chains, arithmetic, device, self.seconds)
            if bare is None:
                continue
            if arithmetic == "kernel":  # Timed on one thread; the limit is a perfect split.
                bare = Products(*(seconds / threads for seconds in bare))
            times = bare.sweep, 2 * bare.to_hidden, bare.to_hidden + 2 * bare.statistics
            whole = bare.pcd_update(PCD_SWEEPS)
            yield Timing(_name(self.shape), f"products, {arithmetic}", None, *times, None, whole)


def _saved(path: str | os.PathLike[str]) -> tuple[Table, Rbm]:
    run = Run(path)
    model, rows = Rbm.from_arrays(run.parameters()), StoredRows.open(RunFolder(path)).train.sample
    some = np.ascontiguousarray(rows[:: -(-len(rows) // ROWS)])
    return Table(some, Alphabet(run.alphabet), str(path)), model


def bench(
    shapes: Sequence[str] | None = None,
    run: str | os.PathLike[str] | None = None,
    *,
    chains: int = 1000,
    device: str = "auto",
    threads: int | None = None,
    reference: bool = True,
    seconds: float = 0.5,
) -> Bench:
    """Time `shapes` such as `805x100`, and the model of `run`; without either, the paper's three.

    Each figure takes about `seconds`, or one call if that is longer.
    """
    resources = checked(Resources, {"device": device, "threads": threads})
    base = checked(Settings, {"method": "pcd", "chains": chains, "batch": chains})
    if not 0 < seconds <= 3600:
        raise InputError(f"--seconds cannot be {seconds}. Give more than 0 and at most 3600.")
    texts = shapes or (() if run is not None else PAPER_SHAPES)
    wanted: list[tuple[Shape, tuple[Table, Rbm] | None]] = [(parse_shape(t), None) for t in texts]
    if run is not None:
        table, model = _saved(run)
        wanted.append((model.shape, (table, model)))
    place, threads = choose_device(resources.device, Launch()), threads or default_threads(Launch())
    for shape, _ in wanted:
        sized = checked(Settings, {**base.model_dump(), "hidden": shape.hidden})
        require_memory(shape, ROWS, sized, Layout(1, 1), Launch(), place)

    timings = []
    with using_threads(threads):
        fast = choose_kernels(place, threads)
        for shape, saved in wanted:
            log.info("Timing %s.", _name(shape))
            settings = base.model_copy(update={"hidden": shape.hidden, "sweeps": PCD_SWEEPS})
            table = saved[0] if saved else _family(shape)
            case = _Case(table, shape, settings.completed(shape.is_binary), seconds)
            brief = Window(warm=0, updates=BRIEF_UPDATES)
            trained = saved[1] if saved else case.train(fast, brief, None, **BRIEF_TRAINING)[1]
            timings += [case.timing(fast, "ptt-dist", start) for start in (None, trained)]
            if reference:
                plain = choose_kernels(place, threads, "reference")
                timings.append(case.timing(plain, "reference", trained))
            timings += case.products(place, threads)
    return Bench(processor_name(place), place.type, threads, fast.name, chains, timings)
