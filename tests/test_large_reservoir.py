"""A reservoir never has to fit in memory, and all its rows are drawn equally often."""

import gc
import os
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from ranks import PATIENCE, launch
from scipy import stats

from ptt_dist.kernels.reference import ReferenceKernels
from ptt_dist.parallel.connect import connect
from ptt_dist.parallel.launcher import detect_launch
from ptt_dist.parallel.layout import Layout
from ptt_dist.parallel.stop import StopRequest
from ptt_dist.parallel.world import World
from ptt_dist.sampling.reservoir import ReservoirWriter, verify_reservoir
from ptt_dist.sampling.sources import Reservoir
from ptt_dist.sampling.team import Team
from ptt_dist.storage.reservoirs import whole_chunks

ROWS, SITES, CHAINS = whole_chunks(2_000_000), 500, 2048
CPU = torch.device("cpu")


def write_numbered(team, path, rows, sites, chains):
    """Random bits, except that the first three sites spell the row's number in base 128."""
    writer, mine = ReservoirWriter(team, path, rows, sites + 1, chains), team.my_share(chains)
    bits = torch.randint(2, (mine.stop - mine.start, sites + 1), dtype=torch.uint8)
    for first in range(0, rows, chains):
        draw, numbers = bits.roll(first // chains, 1), torch.arange(mine.start, mine.stop) + first
        draw[:, :3] = numbers[:, None] >> torch.tensor([0, 7, 14]) & 127
        writer.add_draw([draw])
    writer.publish()


def count_draws(team, path, rows, sites, chains, rounds):
    source, mine = Reservoir(None, path), team.my_share(chains)
    counts = np.zeros(rows, np.int32)
    out = np.empty((mine.stop - mine.start, sites + 1), np.uint8)
    for clock in range(rounds):
        source.draw(1, clock, mine, chains, out)
        np.add.at(counts, out[:, :3] @ np.array([1, 1 << 7, 1 << 14]), 1)
    team.world.add_up(torch.from_numpy(counts))
    return counts


def megabytes(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 976.5625


def _write_and_draw(path):
    world = connect(detect_launch(), CPU, PATIENCE, StopRequest())
    team = Team(world, Layout(1, 2), ReferenceKernels(CPU))
    gc.collect()
    before = megabytes("VmRSS")
    write_numbered(team, path, ROWS, SITES, CHAINS)
    verify_reservoir(team, path)
    # Eight rounds use up a chunk in each band, so this is the longest part of one pass.
    counts = count_draws(team, path, ROWS, SITES, CHAINS, ROWS // CHAINS // 8 * 8)
    assert counts.max() == 1
    assert counts.sum() > 0.999 * 2_000_000
    return megabytes("VmHWM") - before


@pytest.mark.skipif(not os.access("/proc/self/status", os.R_OK), reason="needs Linux's /proc")
def test_two_million_rows_need_under_300_megabytes_a_rank(tmp_path):
    extra = launch(2, partial(_write_and_draw, tmp_path / "reservoir")).expect(0).results
    print(f"Extra peak memory of each rank, in MB: {extra}")
    assert max(extra) < 300


@pytest.fixture
def small(tmp_path):
    team = Team(World(), Layout(1, 1), ReferenceKernels(CPU))
    write_numbered(team, tmp_path / "reservoir", 10_240, 3, 777)
    return partial(count_draws, team, tmp_path / "reservoir", 10_240, 3)


def test_whole_bands_of_chains_draw_each_row_exactly_as_often(small):
    assert set(small(chains=512, rounds=120)) == {6}


@pytest.mark.parametrize("chains", [67, 1000])
def test_other_numbers_of_chains_are_no_less_even_than_independent_draws(small, chains):
    counts = small(chains=chains, rounds=400_000 // chains)
    assert counts.min() > 0
    assert stats.chisquare(counts).pvalue > 0.001
