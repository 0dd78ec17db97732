"""Ranking runs, and refusing to rank what is not comparable."""

import json
import shutil

import pytest
from cluster import DATA, TINY
from commands import captured

import ptt_dist
from ptt_dist.analysis.compare import compare
from ptt_dist.errors import InputError
from ptt_dist.storage.folder import RunFolder

OTHER = f"{DATA},seed=1"
RUNS = {
    "plain": {},
    "seed": {"seed": 1},
    "short": {"updates": 2},
    "split": {"split_seed": 1, "updates": 2},
    "share": {"holdout": 0.2, "updates": 2},
    "other": {"data": OTHER, "updates": 2},
    "tested": {"test": OTHER, "updates": 2},
    "tested_too": {"test": OTHER, "split_seed": 1, "holdout": 0.3, "updates": 2},
    "pcd": {"method": "pcd", "updates": 2},
    "whole": {"holdout": 0, "updates": 2},
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, changes in RUNS.items():
        ptt_dist.train(**{"data": DATA, "device": "cpu", **TINY, **changes}, out=folder / name)
    return folder


def command(runs, *arguments):
    return captured(runs, "compare", *arguments)


def test_runs_are_ranked_by_the_likelihood_that_evaluate_gives(runs):
    folders = [runs / name for name in ("short", "plain", "plain/")]
    (ranking,) = compare([*folders, ptt_dist.Run(runs / "seed")]).rankings
    assert [run.rank for run in ranking.runs] == [1, 2, 3]
    assert ranking.runs[0].log_likelihood > ranking.runs[1].log_likelihood
    assert ranking.runs[1].log_likelihood > ranking.runs[2].log_likelihood
    for run in ranking.runs:
        evaluation = ptt_dist.Run(run.run).evaluate()
        assert run.log_likelihood == pytest.approx(evaluation.log_likelihood)
        assert run.error == evaluation.log_z_error


def test_differences_within_two_errors_are_marked(runs, tmp_path):
    """Errors of 0.1 give a difference an error of 0.141."""
    for likelihood in (-1.0, -1.28, -1.29, -2.0):
        folder = RunFolder(shutil.copytree(runs / "short", tmp_path / f"at{likelihood}"))
        saved = folder.checkpoint()
        saved["last"]["score"].update(test_log_likelihood=likelihood, log_z_error=0.1)
        folder.save_checkpoint(saved)
    (ranking,) = compare(tmp_path.iterdir()).rankings
    assert [run.tied_with for run in ranking.runs] == [[], [1], [2], []]
    assert ranking.runs[-1].behind_best == 1


@pytest.mark.parametrize("name", ["split", "share", "other", "tested"])
def test_other_data_or_held_out_rows_are_refused(runs, name):
    with pytest.raises(InputError, match=f"(?s)plain.*{name}.*--by-data"):
        compare([runs / "plain", runs / name])
    first, second = compare([runs / "plain", runs / name], by_data=True).rankings
    assert first.data != second.data


def test_the_split_does_not_matter_with_a_test_file(runs):
    assert len(compare([runs / "tested", runs / "tested_too"]).rankings[0].runs) == 2


def test_runs_without_a_rank_are_listed_with_their_cause(runs, tmp_path):
    with pytest.raises(ptt_dist.Stopped):
        ptt_dist.train(OTHER, tmp_path / "stopped", time_limit=1e-9, device="cpu", **TINY)
    for name in ("failed", "killed", "damaged"):
        shutil.copytree(tmp_path / "stopped", tmp_path / name)
    RunFolder(tmp_path / "failed").set_status("failed", 1, "The disk is full.")
    RunFolder(tmp_path / "killed").set_status("running", None)
    (tmp_path / "damaged" / "run.json").write_text("{")
    expected = {
        tmp_path / "stopped": ("unfinished", "Stopped; saved at update"),
        tmp_path / "killed": ("unfinished", "running, or killed"),
        tmp_path / "failed": ("failed", "The disk is full."),
        tmp_path / "damaged": ("unreadable", "run.json is damaged"),
        tmp_path / "absent": ("unreadable", "does not exist"),
        runs / "pcd": ("unscored", "no log Z"),
        runs / "whole": ("unscored", "no held-out rows"),
    }
    comparison = compare([runs / "plain", *expected])
    assert len(comparison.rankings[0].runs) == 1
    for run, (path, (state, words)) in zip(comparison.unranked, expected.items(), strict=True):
        assert (run.run, run.state) == (str(path), state)
        assert words in run.cause


def test_nothing_readable_is_refused(tmp_path):
    with pytest.raises(InputError, match="no readable run"):
        compare([tmp_path])


def test_the_command(runs):
    table = command(runs, "plain", "seed", "pcd")
    assert table.returncode == 0
    assert all(words in table.stdout for words in ("±", "within error of", "Not ranked", "pcd"))
    refusal = command(runs, "plain", "other", "--json")
    assert (refusal.returncode, refusal.stdout) == (2, "")
    result = json.loads(command(runs, "plain", "other", "--by-data", "--json").stdout)
    assert [ranking["runs"][0]["run"] for ranking in result["rankings"]] == ["plain", "other"]
