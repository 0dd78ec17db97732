"""One seed gives one model on any layout, and each rank does only its share of the work."""

import json
from functools import partial

import pytest
from ranks import (
    BINARY,
    PROTEIN,
    REWINDING,
    SHARDED,
    TINY,
    assert_tidy,
    differences,
    events,
    launch,
    members,
    reference,
    train,
    train_command,
)

from ptt_dist.errors import InputError
from ptt_dist.parallel.layout import Layout, choose_layout, parse_layout, possible_layouts, share

LAYOUTS = ["1x1", "1x2", "1x3", "2x1+1", "3x1+1", "2x2"]
CASES = {BINARY: {}, PROTEIN: SHARDED}
VARIANTS = {
    "pcd": {"method": "pcd", "updates": 15},
    "three live rungs": {"live_rungs": 3, "updates": 26, "pace_updates": 5},
    "all rungs live": {"live_rungs": "all", "updates": 28, "reservoir": 1},
    "rewinds": REWINDING,
    "batch under the ranks": {"batch": 2, "updates": 10},
    "batch equal to chains": {"batch": TINY["chains"], "updates": 10, "shrink": 3},
    "several bands of chains": {"chains": 601, "updates": 22},
}


def _train_all(jobs):
    for out, data, changes in jobs:
        train(out, data, **changes)


def train_on(layout, jobs):
    jobs = [(out, data, {**changes, "layout": layout}) for out, data, changes in jobs]
    launch(parse_layout(layout).size, partial(_train_all, jobs)).expect(0)


def work(run, name):
    ranks = json.loads((run / "work.json").read_text())["ranks"]
    return [rank["counts"].get(name, 0) for rank in ranks]


@pytest.fixture(scope="module", params=LAYOUTS)
def trained(request, tmp_path_factory):
    runs = {data: tmp_path_factory.mktemp("run") for data in CASES}
    train_on(request.param, [(out, data, CASES[data]) for data, out in runs.items()])
    return parse_layout(request.param), runs


@pytest.mark.parametrize("data", [BINARY, PROTEIN], ids=["binary", "protein"])
def test_any_layout_gives_the_same_bits(trained, data):
    run = trained[1][data]
    assert len(events(run, "rung")) >= 3
    assert len(list(members(run, "reservoirs")[0].glob("c/*/0"))) == 1 + (data == PROTEIN)
    assert differences(run, reference(data, **CASES[data])) == []
    assert_tidy(run)


def test_each_rank_does_only_its_share(trained):
    layout, run = trained[0], trained[1][PROTEIN]
    alone = reference(PROTEIN, **SHARDED)
    for name in ("batch_rows", "chain_sweeps", "rows_drawn", "shards_written"):
        assert sum(work(run, name)) == pytest.approx(sum(work(alone, name)), rel=0.01)
    parts = [share(TINY["batch"], layout.size, rank) for rank in range(layout.size)]
    updates = work(run, "updates")[0]
    assert work(run, "batch_rows") == [(part.stop - part.start) * updates for part in parts]
    assert max(work(run, "chain_sweeps")) < 1.4 * sum(work(run, "chain_sweeps")) / layout.size
    assert max(work(run, "shards_written")) * min(2, layout.size) == 2 * len(events(run, "rung"))


@pytest.mark.parametrize("layout", ["1x3", "2x1+1", "2x2"])
def test_rungs_are_swept_only_where_the_layout_puts_them(layout, tmp_path):
    """PCD has only the top rung, and no reservoir builds, which all ranks share."""
    train_on(
        layout, [(tmp_path, BINARY, {"method": "pcd", "updates": 4, "sweeps": 100, "chains": 67})]
    )
    chains = [sweeps // 400 for sweeps in work(tmp_path, "chain_sweeps")]
    assert chains == {"1x3": [22, 22, 23], "2x1+1": [67, 0, 0], "2x2": [33, 34, 0, 0]}[layout]


@pytest.fixture(scope="module", params=["3x1+1", "2x2"])
def variants(request, tmp_path_factory):
    runs = {name: tmp_path_factory.mktemp("run") for name in VARIANTS}
    train_on(request.param, [(out, BINARY, VARIANTS[name]) for name, out in runs.items()])
    return runs


@pytest.mark.parametrize("name", VARIANTS)
def test_other_settings_give_the_same_bits(variants, name):
    assert differences(variants[name], reference(**VARIANTS[name])) == []


METHODS = {
    "pcd": {"momentum": 0, "schedule": "1/t", "updates": 6},
    "cd": {"updates": 6},
    "fpcd": {"updates": 6},
    "pt": {"updates": 55, "temperatures": 4, "rounds": 1},  # Its temperatures move once.
}


@pytest.mark.parametrize("layout", ["1x2", "2x1"])
def test_every_method_gives_the_same_bits_on_two_ranks(layout, tmp_path):
    settings = {
        method: {"method": method, "chains": 67, **more} for method, more in METHODS.items()
    }
    train_on(layout, [(tmp_path / method, PROTEIN, settings[method]) for method in METHODS])
    for method in METHODS:
        assert differences(tmp_path / method, reference(PROTEIN, **settings[method])) == []
    if layout == "2x1":  # The lowest of the three temperatures over β = 0 is on the second rank.
        # Each rung's start takes a sweep, and so does each draw from β = 0.
        assert work(tmp_path / "pt", "chain_sweeps") == [2 * 56 * 67, 56 * 67 + 55 * 67]


def test_the_variants_reach_what_they_are_named_for():
    assert events(reference(**VARIANTS["rewinds"]), "rewind")
    assert events(reference(**VARIANTS["three live rungs"]), "rung")
    assert events(reference(**VARIANTS["several bands of chains"]), "rung")
    all_live = reference(**VARIANTS["all rungs live"])
    assert events(all_live, "score")[-1]["rungs"] >= 5
    assert members(all_live, "reservoirs") == []


def test_the_comparison_fails_on_another_seed():
    found = differences(reference(seed=1), reference())
    assert {"weights", "visible_bias", "hidden_bias", "evaluation", "metrics"} <= set(found)


def test_an_impossible_layout_is_refused_once_with_the_possible_ones(tmp_path):
    outcome = launch(3, train_command(tmp_path / "run", layout="2x2")).expect(2)
    assert "needs 4 ranks, but the job has 3" in outcome.error()
    assert "1x3, 3x1, 1x2+1, 2x1+1" in outcome.error()
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("text", ["", "2", "0x2", "2x", "1x2+2", "-1x2", "1x2x1"])
def test_text_that_is_no_layout_is_refused(text):
    with pytest.raises(InputError, match="RxS"):
        choose_layout(text, 2, 100)


def test_no_shard_is_left_without_chains():
    assert choose_layout(None, 16, 16) == Layout(1, 16)
    assert choose_layout(None, 34, 16) == Layout(17, 2)
    with pytest.raises(InputError, match="more shards than the 16 chains"):
        choose_layout("1x17", 17, 16)


@pytest.mark.parametrize("size", range(1, 17))
def test_every_rung_has_one_owner_in_each_column(size):
    for layout in possible_layouts(size, 100):
        for simulated in range(1, 8):
            for shard in range(layout.shards):
                owners = [layout.owner(depth, shard, simulated) for depth in range(simulated + 1)]
                assert owners[0] == shard
                assert owners == sorted(owners)
                assert owners[-1] < size
                assert all(owner % layout.shards == shard for owner in owners[:-1])
                assert (owners[-1] == layout.groups * layout.shards) == layout.reservoir_rank
