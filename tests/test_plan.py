"""`plan` and the cost model behind it. Nothing here depends on how long anything takes."""

import json
import tempfile

import pytest
from typer.testing import CliRunner

import ptt_dist
from ptt_dist.analysis.speed import plan as planning
from ptt_dist.analysis.speed.cost import PARTS, CostModel, Load
from ptt_dist.analysis.speed.plan import plan
from ptt_dist.analysis.speed.trial import Window
from ptt_dist.analysis.speed.worker import Job, measure
from ptt_dist.cli.main import build_app
from ptt_dist.errors import InputError
from ptt_dist.model.rbm import Shape
from ptt_dist.parallel.layout import Layout
from ptt_dist.training.settings import Resources, Settings

DATA = "builtin:family,rows=200,columns=20"
TINY = {"hidden": 6, "chains": 64, "batch": 64, "threads": 1, "device": "cpu"}
FLAGS = [f"--{name}={value}" for name, value in TINY.items()]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(planning, "WINDOW", Window(warm=1, updates=2))
    monkeypatch.setitem(planning.CALIBRATION, "cpu", (1e5, 1e8))


def test_the_command_reports_everything_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    arguments = ["plan", DATA, "--out", str(tmp_path / "run"), "--layout=2x2+1", *FLAGS]
    result = json.loads(CliRunner().invoke(build_app(), [*arguments, "--json"]).stdout)
    assert (result["rows"], result["test_rows"], result["columns"]) == (180, 20, 20)
    assert (result["layout"], result["ranks"], result["refusal"]) == ("2x2+1", 5, None)
    assert result["seconds"] > result["updates"] * result["seconds_per_update"] > 0
    assert result["memory_per_node"] > 4 * result["memory_per_rank"]
    text = CliRunner().invoke(build_app(), arguments).stdout
    for words in ("2x2+1", "memory per rank", "disk", "time per update", "are guesses"):
        assert words in text
    assert not list(tmp_path.iterdir())


def test_a_run_that_cannot_fit_is_planned_from_a_small_one():
    result = plan("builtin:family,rows=50,columns=5000", **TINY | {"hidden": 65_536})
    assert "lower --hidden to" in result.refusal
    assert any("scaled up" in guess for guess in result.guesses)


def test_a_resume_counts_the_updates_left_and_the_disk_is_enough(tmp_path):
    run = ptt_dist.train(DATA, tmp_path / "run", method="pcd", updates=5, **TINY)
    result = plan(DATA, run.path, updates=12)
    assert (result.updates, result.hidden, result.rungs) == (7, 6, 0)
    assert result.disk >= sum(path.stat().st_size for path in run.path.rglob("c/*/*"))
    with pytest.raises(InputError, match="hidden is 6 there and 7 here"):
        plan(DATA, run.path, hidden=7)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"ranks": 0}, "--ranks from 1"),
        ({"ranks": 2, "nodes": 3}, "--nodes from 1"),
        ({"ranks": 3, "layout": "1x2"}, "needs 2 ranks"),
    ],
)
def test_impossible_ranks_are_refused(given, words):
    with pytest.raises(InputError, match=words):
        plan(DATA, **TINY, **given)


def test_memory_is_within_a_quarter_of_a_real_process():
    data = "builtin:family,rows=200,columns=300"
    sizes = {"method": "pcd", "hidden": 2000, "chains": 16, "batch": 16, "sweeps": 1}
    planned = plan(data, threads=1, device="cpu", **sizes)  # It also compiles the kernels.
    job = Job(data, Settings(**sizes).completed(False), Resources(device="cpu"), Window(1, 2))
    peak = measure(job).trial.ranks[0].peak_bytes
    assert planned.memory_per_rank == pytest.approx(peak, rel=0.25)


def load(hidden=100, chains=1000, shards=1):
    settings = Settings(chains=chains, batch=chains).completed(False)
    return Load.of(Shape((100, 21), hidden), settings, Layout(1, shards), 2)


def test_the_cost_model_recovers_known_costs():
    costs = {part: [1e-11, 1e-9, 1e-4] for part in PARTS}
    truth = CostModel("cpu", costs | {"broadcast": [3, 0, 0], "waiting": [2, 0, 0]})
    seen = [load(), load(hidden=300), load(chains=4000), load(shards=2)]
    fitted = CostModel.fit("cpu", [(each, truth.predict(each)) for each in seen])
    unseen = load(hidden=1000, chains=8000, shards=64)
    assert fitted.predict(unseen) == pytest.approx(truth.predict(unseen))


def test_one_rank_alone_still_prices_messages_and_serial_work():
    model = CostModel.fit("cpu", [(load(), dict.fromkeys(PARTS, 1.0))])
    one, many = model.predict(load()), model.predict(load(shards=8))
    assert many["sweeps"] == pytest.approx(one["sweeps"] / 8)
    assert many["optimiser"] == pytest.approx(one["optimiser"])
    assert many["broadcast"] > one["broadcast"] == 0
