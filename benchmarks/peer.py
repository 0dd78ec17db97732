"""Times ptt-dist beside rbms 0.6.0, on one thread or one GPU, taking turns in one process.

    pip install --no-deps --ignore-requires-python rbms==0.6.0
    pip install h5py tqdm typing_extensions
    python benchmarks/peer.py [sweep] [pcd] [ptt] [--sets hgd mnist pf13354] [--device cuda]

rbms runs its own `rbms train` with its defaults (float32, centred gradient, plain SGD) on the same
rows. Neither side is charged for reading data, for its first updates or for the final save; only
the whole PTT run on HGD includes all of ours. Figures are medians over the repeats.
"""

import argparse
import io
import json
import tempfile
import time
import typing
import warnings
from collections import defaultdict
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from itertools import count, pairwise
from pathlib import Path
from statistics import fmean, median
from unittest import mock

import h5py
import numpy as np
import torch
import typing_extensions
from tables import DATA, heading, introduce, ms, row
from threadpoolctl import threadpool_limits

import ptt_dist
from ptt_dist.analysis.speed.clock import seconds_of
from ptt_dist.analysis.speed.products import time_products
from ptt_dist.data.read import load_table
from ptt_dist.kernels.choice import choose_kernels
from ptt_dist.model.rbm import Shape
from ptt_dist.training.dataset import model_shape

if not hasattr(typing, "override"):  # rbms is written for Python 3.12.
    typing.override = typing_extensions.override
with warnings.catch_warnings(action="ignore"):
    from rbms.bernoulli_bernoulli.classes import BBRBM
    from rbms.parser import match_args_dtype
    from rbms.potts_bernoulli.classes import PBRBM
    from rbms.scripts import train_rbm

DEVICE = torch.device("cpu")  # Set by --device.
CHAINS, PCD_SWEEPS = 1000, 10
PAPER = {"method": "ptt", "rounds": 2, "sweeps": 5, "reservoir": 10_000}
SHAPES = {
    "hgd": Shape((805,), 100),
    "mnist": Shape((784,), 500),
    "pf13354": Shape((272, 21), 1000),
}
WARM = 2  # Updates that load kernels and first touch memory.
SECTIONS = ("sweeps", "gradient", "optimiser", "step", "swaps", "likelihood")


@dataclass
class Case:
    name: str
    title: str
    file: Path
    peer_updates: int
    our_updates: int

    @cached_property
    def table(self):
        if self.file.suffix != ".npz":
            return load_table(self.file)
        return load_table(np.unpackbits(np.load(self.file)["train"], axis=1))

    @property
    def shape(self) -> Shape:
        return model_shape(self.table.rows.shape[1], self.table.alphabet, SHAPES[self.name].hidden)


def cases(folder: Path) -> dict[str, Case]:
    longer = 1 if DEVICE.type == "cpu" else 20
    return {
        name: Case(name, title, folder / file, *(longer * count for count in updates))
        for name, title, file, *updates in (
            ("hgd", "HGD, 100", "hgd/hgd_train.txt.gz", 15, 150),
            ("mnist", "MNIST, 500", "mnist/mnist_binarized.npz", 8, 50),
            ("pf13354", "PF13354, 1,000", "proteins/pf13354_train.fasta.gz", 2, 15),
        )
    }


def bare_arithmetic() -> str:
    return "kernel" if DEVICE.type == "cpu" else "int8"


def sweep_tasks(shape: Shape):
    """One sweep of the same model from the same states: rbms's, and ours with its energies."""
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(*shape.visible, shape.hidden, generator=generator) / shape.sites**0.5
    biases = torch.zeros(shape.visible), torch.zeros(shape.hidden)
    letters = 2 if shape.is_binary else shape.visible[1]
    states = torch.randint(letters, (CHAINS, shape.sites), generator=generator, dtype=torch.uint8)
    weights, states, *biases = (tensor.to(DEVICE) for tensor in (weights, states, *biases))
    peer = (BBRBM if shape.is_binary else PBRBM)(weights.clone(), *biases, device=DEVICE.type)
    chains = peer.init_chains(CHAINS, start_v=states.float())
    machine = choose_kernels(DEVICE, 1).prepare(weights, *biases)
    fields, keys = machine.evaluate(states)[0], count()
    return (
        lambda: chains.update(peer.sample_visibles(peer.sample_hiddens(chains))),
        lambda: machine.sweep(states, fields, next(keys), 0, 1),
    )


def sweeps(names: list[str], repeats: int) -> None:
    columns = "Shape", "rbms", "ptt-dist", "Times as fast", "Bare products", "Over bare"
    heading("Milliseconds per sweep of 1,000 chains:", columns)
    for shape in map(SHAPES.get, names):
        tasks = sweep_tasks(shape)
        turns = [[seconds_of(task, DEVICE, 0.5) for task in tasks] for _ in range(repeats)]
        peer, ours = map(median, zip(*turns, strict=True))
        bare = time_products(shape, CHAINS, bare_arithmetic(), DEVICE, 0.6).sweep
        name = " × ".join(f"{size:,}" for size in (*shape.visible, shape.hidden))
        row(name, ms(peer), ms(ours), f"{peer / ours:.1f}", ms(bare), f"{ours / bare:.2f}")


def peer_update(case: Case) -> float:
    """Seconds per PCD-10 update of `rbms train`, read where it moves its progress bar."""
    ticks = []
    bar = mock.Mock(update=lambda _: ticks.append(time.perf_counter()))
    warm = 1 if DEVICE.type == "cpu" else 20  # TorchScript tunes itself on a GPU.
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data.h5")
        with h5py.File(data, "w") as file:
            file["samples"] = case.table.rows
            file["variable_type"] = "bernoulli" if case.shape.is_binary else "categorical"
        flags = {
            "dataset": data,
            "filename": Path(folder, "rbm.h5"),
            "num_hiddens": case.shape.hidden,
            "num_chains": CHAINS,
            "batch_size": CHAINS,
            "gibbs_steps": PCD_SWEEPS,
            "num_updates": 1
            + warm
            + case.peer_updates
            + 1,  # It counts from 1; the last one saves.
            "train_size": 0.9,
            "n_save": 1,
            "seed": 0,
            "device": DEVICE.type,
        }
        given = train_rbm.create_parser().parse_args([f"--{k}={v}" for k, v in flags.items()])
        with mock.patch("rbms.training.pcd.tqdm", return_value=bar), redirect_stdout(io.StringIO()):
            train_rbm.main(match_args_dtype(vars(given)))
    return fmean(np.diff(ticks[warm - 1 : -1]))


@dataclass
class Timed:
    ticks: list[tuple[float, ptt_dist.Progress]]
    seconds: float  # Of the whole call.
    work: dict | None  # Only of a finished run.
    builds: list[int]  # The updates that a reservoir's build came before.

    def steps(self, with_build: bool) -> list[float]:
        """From the first build on, if any: before it, fewer rungs are live."""
        first = min(self.builds, default=0)
        return [
            end - start
            for (start, before), (end, after) in pairwise(self.ticks[WARM - 1 :])
            if after.update == before.update + 1 > first
            and (before.update in self.builds) == with_build
        ]


class Enough(Exception):
    """Ends a run whose last estimate of log Z is not wanted."""


def train(case: Case, stop_after_builds: int | None = None, **settings) -> Timed:
    """Run the real `train`, noting when it reports each update."""
    ticks, looking = [], 0.0  # Looking for builds is not part of an update.
    with tempfile.TemporaryDirectory() as out:

        def builds() -> list[int]:
            return [m["update"] for m in ptt_dist.Run(out).metrics() if m["event"] == "rung"]

        def tick(progress: ptt_dist.Progress) -> None:
            nonlocal looking
            now = time.perf_counter()
            ticks.append((now - looking, progress))
            if stop_after_builds:
                if len(builds()) >= stop_after_builds:
                    raise Enough
                looking += time.perf_counter() - now

        common = {"hidden": case.shape.hidden, "chains": CHAINS, "batch": CHAINS, "threads": 1}
        common |= {"alphabet": case.table.alphabet.name.lower(), "weights": "none"}
        start, work = time.perf_counter(), None
        try:
            ptt_dist.train(
                case.table.rows, out, progress=tick, device=DEVICE.type, **common, **settings
            )
            work = json.loads(Path(out, "work.json").read_text())["ranks"][0]
        except Enough:
            pass
        return Timed(ticks, time.perf_counter() - start, work, builds())


def pcd(chosen: list[Case], repeats: int) -> dict[str, float]:
    columns = "Data, hidden units", "rbms", "ptt-dist", "Times as fast", "Bare products"
    heading("Milliseconds per whole PCD-10 update:", (*columns, "Over bare"))
    peers, splits = {}, {}
    for case in chosen:
        train(case, method="pcd", sweeps=1, updates=WARM, audit="off")
        theirs, ours, sections = [], [], defaultdict(list)
        for _ in range(repeats):
            theirs.append(peer_update(case))
            run = train(
                case, method="pcd", sweeps=PCD_SWEEPS, updates=WARM + case.our_updates, audit="off"
            )
            ours.append(fmean(run.steps(with_build=False)))
            for name in SECTIONS:
                seconds = run.work["seconds"].get(name, 0)
                sections[name].append(seconds / run.work["counts"]["updates"])
        peer, whole = median(theirs), median(ours)
        peers[case.name] = peer
        bare = time_products(case.shape, CHAINS, bare_arithmetic(), DEVICE, 0.6).pcd_update(
            PCD_SWEEPS
        )
        row(case.title, ms(peer), ms(whole), f"{peer / whole:.1f}", ms(bare), f"{whole / bare:.2f}")
        splits[case.title] = [median(sections[name]) for name in SECTIONS]
    if DEVICE.type == "cuda":  # These would be the host's times; `bench` waits for the device.
        return peers
    heading("Where ours goes, in milliseconds:", ("Data, hidden units", *SECTIONS))
    for title, parts in splits.items():
        row(title, *map(ms, parts))
    return peers


def ptt(chosen: list[Case], peers: dict[str, float], updates: int, builds: int) -> None:
    columns = "Data, hidden units", "Updates", "Builds", "Seconds per build", "rbms PCD-10"
    more = "PTT between builds", "Of rbms", "PTT, whole run", "Of rbms"
    heading("Milliseconds per PTT update of 2 rounds of 5 sweeps:", (*columns, *more))
    for case in chosen:
        before = peers.get(case.name) or peer_update(case)
        run = train(case, None if case.name == "hgd" else builds, updates=updates, **PAPER)
        peer = fmean([before, peer_update(case)])
        between, done = fmean(run.steps(with_build=False)), run.ticks[-1][1].update
        building = run.steps(with_build=True)
        build = f"{fmean(building) - between:.2f}" if building else ""
        whole = (
            (ms(run.seconds / done), f"{run.seconds / done / peer:.2f}") if run.work else ("", "")
        )
        counts = f"{done:,}", len(run.builds), build
        row(case.title, *counts, ms(peer), ms(between), f"{between / peer:.2f}", *whole)


def main() -> None:
    global DEVICE
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="sweep|pcd|ptt", help="default: all three")
    parser.add_argument("--sets", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--updates", type=int, default=5000, help="of the PTT runs")
    parser.add_argument("--builds", type=int, default=2, help="that end a PTT run, except on HGD")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    given = parser.parse_args()
    DEVICE = torch.device(given.device)
    parts = set(given.parts or ("sweep", "pcd", "ptt"))
    if unknown := parts - {"sweep", "pcd", "ptt"}:
        parser.error(f"there is no part {unknown.pop()!r}; choose from sweep, pcd and ptt")
    chosen = [cases(given.data)[name] for name in given.sets]
    for case in chosen:
        if parts != {"sweep"} and not case.file.is_file():
            parser.error(f"{case.file} does not exist; give the folder of real data as --data")
    torch.set_num_threads(1)
    threadpool_limits(1)
    introduce(
        f"one thread, {choose_kernels(DEVICE, 1).name} kernels, torch {torch.__version__}", DEVICE
    )
    if "sweep" in parts:
        sweeps(given.sets, given.repeats)
    peers = pcd(chosen, given.repeats) if "pcd" in parts else {}
    if "ptt" in parts:
        ptt(chosen, peers, given.updates, given.builds)


if __name__ == "__main__":
    main()
