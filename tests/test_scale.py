"""`scale`: its points, its folder, its table and its Slurm template."""

import csv
import json
from dataclasses import replace

import cluster
import pytest
from typer.testing import CliRunner

from ptt_dist.analysis.speed import scale as scaling
from ptt_dist.analysis.speed.cost import PARTS, CostModel, Load
from ptt_dist.analysis.speed.scale import ScalingStudy
from ptt_dist.analysis.speed.study import SCANS
from ptt_dist.analysis.speed.trial import RankWork, Trial
from ptt_dist.analysis.speed.worker import Measurement
from ptt_dist.cli.main import build_app
from ptt_dist.errors import InputError, PttError
from ptt_dist.model.rbm import Shape
from ptt_dist.parallel.layout import parse_layout

DATA = "builtin:family,rows=200,columns=20"
TINY = {"hidden": 6, "chains": 64, "batch": 64, "updates": 4, "device": "cpu"}
TRUTH = CostModel(
    "cpu",
    {part: [1e-10, 1e-8, 0] for part in PARTS} | {"broadcast": [2, 0, 0], "waiting": [1, 0, 0]},
)


def command(*arguments):
    arguments = ["scale", *map(str, arguments)]
    return CliRunner().invoke(build_app(), arguments, catch_exceptions=False).stdout


def table(out):
    with (out / "scaling.csv").open() as stream:
        return list(csv.DictReader(stream))


def pretend(job, *_):
    """A machine of two cores that follows a cost model exactly, until it is crowded."""
    layout, crowded = parse_layout(job.resources.layout), job.ranks > 2
    load = Load.of(Shape((job.columns, 21), job.settings.hidden), job.settings, layout, 2)
    parts = {part: seconds * (1 + 9 * crowded) for part, seconds in TRUTH.predict(load).items()}
    rank = RankWork(parts, {}, load.bytes_sent, load.sweeps / job.ranks, 0, 10**8, 0)
    trial = Trial(4, sum(parts.values()), 0, 0, 2, "pretended", [rank] * job.ranks)
    return Measurement(trial, "a processor", "cpu", 1, crowded)


@pytest.fixture
def jobs(monkeypatch):
    started = []
    monkeypatch.setattr(scaling, "measure", lambda job, *_: started.append(job) or pretend(job))
    return started


def test_two_real_ranks(tmp_path):
    fast_ladder = {"lr": 0.3, "step_cap": 0.4, "target_acceptance": 0.45, "reservoir": 2048}
    flags = cluster.flags(TINY | fast_ladder)
    text = command(DATA, "--out", tmp_path, "--ranks=1,2", "--scans=strong", *flags)
    one, two, *projected = table(tmp_path)
    assert (one["bytes_sent"], one["efficiency"]) == ("0", "1")
    assert int(two["bytes_sent"]) > 4 * 20 * 21 * 6
    assert float(two["seconds_broadcast"]) > 0 == float(one["seconds_broadcast"])
    assert [(row["kind"], row["ranks"]) for row in projected] == [
        ("projected", "8"),
        ("projected", "64"),
    ]
    assert text.count("projected") == 2
    for point in tmp_path.glob("point-*.json"):
        assert json.loads(point.read_text())["trial"]["live_rungs"] >= 2
    assert not list(tmp_path.glob("trial-*"))


def test_a_whole_study(tmp_path, jobs):
    flags = "--ranks=1,2,3", "--hidden=100", "--chains=1000", "--batch=1000", "--json"
    rows = json.loads(command(DATA, "--out", tmp_path, *flags))["rows"]
    assert len({repr(job) for job in jobs}) == len(jobs)
    assert len(rows) == len(table(tmp_path))
    for scan in SCANS:
        assert (tmp_path / f"{scan}.png").read_bytes().startswith(b"\x89PNG")

    def column(scan, name):
        return [row[name] for row in rows if row["scan"] == scan]

    assert column("weak", "chains") == [1000, 2000, 3000, 8000, 64_000]
    assert column("strong", "oversubscribed") == [False, False, True, None, None]
    assert column("length", "columns") == [10, 20, 40] * 2
    assert set(column("layouts", "layout")) >= {"1x2", "2x1", "1x1+1", "3x1", "2x1+1"}
    # The crowded points were ten times too slow, and must not bend the model.
    assert column("strong", "model_residual")[:3] == pytest.approx([0, 0, -0.9], abs=1e-6)
    load = Load.of(Shape((20, 21), 100), jobs[0].settings, parse_layout("1x64"), 2)
    assert column("strong", "seconds")[-1] == pytest.approx(TRUTH.predict(load))


def test_a_failed_point_spares_the_others_and_alone_is_tried_again(tmp_path, jobs, monkeypatch):
    def failing(job, *_):
        if job.ranks == 2:
            raise PttError("It broke.")
        return pretend(job)

    study = ScalingStudy(tmp_path, DATA, ranks=[1, 2, 4], scans=["strong"])
    with monkeypatch.context() as patch, pytest.raises(PttError, match=r"layout 1x2.*It broke"):
        patch.setattr(scaling, "measure", failing)
        study.measure()
    assert command("--out", tmp_path, "--range") == "1\n"
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.json")}
    ScalingStudy(tmp_path).measure()
    assert [job.ranks for job in jobs] == [2]
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


def test_a_ranks_own_error_reaches_the_user(tmp_path):
    job = ScalingStudy(tmp_path, DATA, **TINY)._study
    job = replace(job.job(job.base), data=str(tmp_path / "gone.fasta"))
    with pytest.raises(PttError, match=r"gone\.fasta does not exist"):
        scaling.measure(job)


def test_a_users_family_with_an_odd_name(tmp_path, jobs):
    family = tmp_path / "=$\\frac{ 蛋白 $.fasta"
    family.write_text("".join(f">{n}\nACDEFGH{letter}\n" for n, letter in enumerate("IKLM")))
    study = ScalingStudy(tmp_path / "study", family, ranks=[1], scans=["length"])
    study.measure(0)
    assert [row.columns for row in study.collect()] == [2]
    family.write_text(">changed\nACDEFGHW\n")
    with pytest.raises(InputError, match="has other rows"):
        study.measure()


def test_nothing_is_overwritten(tmp_path):
    ScalingStudy(tmp_path / "study", DATA, ranks=[1, 2], **TINY)
    assert len(ScalingStudy(tmp_path / "study", DATA, ranks=["1", "2"], hidden="6", time_limit=9))
    with pytest.raises(InputError, match="hidden is 6 there and 7 here"):
        ScalingStudy(tmp_path / "study", hidden=7)
    with pytest.raises(InputError, match="has other rows"):
        ScalingStudy(tmp_path / "study", DATA + ",seed=1")
    with pytest.raises(InputError, match="not a scaling study"):
        ScalingStudy(tmp_path, DATA)
    with pytest.raises(InputError, match="has no point 99"):
        ScalingStudy(tmp_path / "study").measure(99)
    with pytest.raises(InputError, match="no measured point"):
        ScalingStudy(tmp_path / "study").collect()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--ranks=1,x"], "ranks = 'x' is refused"),
        (["--ranks="], "ranks = .* is refused"),
        (["--scans=fast"], "scans = 'fast' is refused"),
        (["--factors=0.001"], "chains = 1 is refused"),
        (["--ranks=32", "--chains=16"], "more shards than"),
        (["--layout=1x2"], "Give --ranks instead"),
        (["--collect"], "holds no study"),
        (["--collect", "--task=0"], "one at a time"),
    ],
)
def test_bad_input_creates_nothing(tmp_path, flags, words):
    with pytest.raises(InputError, match=words):
        command(DATA, "--out", tmp_path / "study", *flags)
    assert not list(tmp_path.iterdir())


@pytest.mark.cluster
def test_the_slurm_template(tmp_path):
    out = tmp_path / "it's a $study"
    flags = "--ranks=1,3", "--scans=strong", "--method=pcd", *cluster.flags(TINY)
    tasks = command(DATA, "--out", out, "--range", *flags).strip()
    template = cluster.CHECKOUT / "slurm" / "scaling.sbatch"
    with cluster.slurm_sandbox() as slurm:
        job = slurm.start("sbatch", "--wait", f"--array={tasks}", template, out.name, cwd=tmp_path)
        assert job.status == 0, [path.read_text() for path in tmp_path.glob("*.out")]
    command("--out", out, "--collect")
    assert [row["layout"] for row in table(out) if row["kind"] == "measured"] == ["1x1", "1x3"]
