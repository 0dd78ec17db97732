"""Experiment files, their tables and figures, and the indirect sampling likelihood."""

import csv
import json
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import command
from scipy import special, stats
from tiny import solo_team

import ptt_dist
from ptt_dist.analysis import isl
from ptt_dist.analysis.experiments import figures, measures
from ptt_dist.analysis.experiments.ascent import ascend
from ptt_dist.analysis.grid import read_grid
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.analysis.style import styled
from ptt_dist.data.generate import generate_modes
from ptt_dist.data.options import ReadOptions
from ptt_dist.data.read import load_table
from ptt_dist.model.exact import Enumeration
from ptt_dist.model.rbm import Rbm
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training.loop import Trainer
from ptt_dist.training.settings import gather_settings

PAPER = Path(__file__).parents[1] / "configs" / "paper"
SMALL = """
hidden = [4]
[settings]
chains = 64
batch = 64
reservoir = 2048
lr = 0.2
updates = 30
log_every = 10
audit = "off"
holdout = 0
threads = 1
"""
TOY = f"""
families = [{{ name = "toy", data = "builtin:modes,rows=200,noise=0.1" }}]
seeds = [0, 1]
{SMALL}
[experiment]
measure = "exact"
[variants]
CD = {{ method = "cd", sweeps = 1 }}
"""


def experiment(folder, text, *more):
    (folder / "trial.toml").write_text(text)
    return command(folder, "experiment", "trial.toml", "--out", "out", *more)


def table_in(folder):
    with (folder / "out" / "table.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


@pytest.fixture
def images(tmp_path):
    """Grey 4 × 4 images."""
    for name, seed in (("train", 0), ("test", 1)):
        np.save(tmp_path / name, generate_modes(200, 0.1, seed).table.rows * 200 + 20)
    return tmp_path


def test_table_1_is_there_literally():
    rows = {
        "hgd-pcd": ("pcd", 0.01, 10, 100, 0, 0),
        "hgd-ptt-nag": ("ptt", 0.01, 5, 100, 0, 0.9),
        "mnist-pcd-fixed": ("pcd", 0.1, 100, 500, 0, 0),
        "mnist-pcd-nag": ("pcd", 0.01, 100, 500, 0, 0.9),
        "mnist-ptt-nag": ("ptt", 0.01, 5, 500, 0, 0.9),
        "bkace-pcd-fixed": ("pcd", 0.01, 10, 1000, 0.001, 0),
        "bkace-ptt-nag": ("ptt", 0.01, 5, 1000, 0.001, 0.9),
    }
    found = {file.stem: gather_settings(file, {})[0] for file in (PAPER / "table1").iterdir()}
    assert {
        n: (s.method, s.lr, s.sweeps, s.hidden, s.l2, s.momentum) for n, s in found.items()
    } == rows
    assert {(s.batch, s.chains, s.updates, s.rounds) for s in found.values()} == {
        (1000, 1000, 100_000, 2)
    }


def test_the_shipped_experiments_are_grids():
    files = set(PAPER.glob("*.toml")) - {PAPER / "poster.toml"}
    assert len(files) == 8 and all(len(read_grid(file)) >= 5 for file in files)


def test_tasks_stop_resume_and_add_up_to_the_exact_table(tmp_path, monkeypatch, capsys):
    update = Trainer.update
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "update", lambda t: signal.raise_signal(signal.SIGTERM) or update(t))
        assert experiment(tmp_path, TOY) == 75
    assert experiment(tmp_path, TOY, "--task", 1) == 0 and not list(tmp_path.glob("out/*.tsv"))
    capsys.readouterr()
    assert experiment(tmp_path, TOY, "--json") == 0
    (line,) = json.loads(capsys.readouterr().out)["table"]
    fresh = generate_modes(100_000, 0.1, 5)
    runs = [ptt_dist.Run(path) for path in (tmp_path / "out" / "runs").iterdir()]
    models = [Enumeration(Rbm.from_arrays(run.parameters())) for run in runs]
    sampled = np.mean([model.log_likelihood(fresh.table.rows) for model in models])
    assert (line["seeds"], line["updates"]) == (2, 30)
    assert line["log-likelihood"] == pytest.approx(sampled, abs=0.04)  # 4 errors of 3 / √rows.
    best = line["log-likelihood"] + line["under the generating distribution"]
    assert best == pytest.approx(fresh.log_likelihood(fresh.table.rows).mean(), abs=0.04)
    assert table_in(tmp_path)[0]["variant"] == "CD"
    assert (tmp_path / "out" / "likelihood.png").read_bytes().startswith(b"\x89PNG")
    assert experiment(tmp_path, TOY, "--updates", 40) == 2
    assert "begun with updates = 30" in capsys.readouterr().err


def test_logarithmic_axes_are_labelled_in_numbers():
    with styled():
        ((_, figure),) = figures.exact({"toy": {"CD": [{"curve": [(0, 5), (9, 0.05)]}]}})
        figure.draw_without_rendering()
    labels = {label.get_text() for label in figure.axes[1].get_yticklabels(which="both")}
    assert {"0.1", "1"} <= labels and "$" not in "".join(labels)


def test_a_budget_ends_a_run_and_its_schedule(tmp_path, monkeypatch):
    """Each update takes a second of a made-up clock."""
    monkeypatch.setattr(
        Trainer, "seconds", property(lambda trainer: trainer.counters.update + 1e-9)
    )
    assert experiment(tmp_path, TOY, "--minutes", 0.5, "--seed", 0, "--rate-factor", 0.5) == 0
    run = ptt_dist.Run(tmp_path / "out" / "runs" / "toy-CD-h4-s0")
    assert run.evaluate(ladder="saved").finished and run.settings["lr"] == 0.1
    plain = ptt_dist.train("builtin:modes,rows=200,noise=0.1", tmp_path / "plain", **run.settings)
    assert run.settings["updates"] == 30
    assert np.array_equal(run.parameters()["weights"], plain.parameters()["weights"])


@pytest.mark.parametrize("method", ["ptt", "pcd"])
def test_samples_are_measured_against_the_data(images, method):
    text = f"""
    families = [{{ name = "toy", data = "train.npy", test = "test.npy" }}]
    seeds = [0]
    {SMALL}coding = "grey"
    [experiment]
    measure = "samples"
    samples = 1000
    """
    flags = "--updates", 100, "--method", method, "--ladder-rows", 4096
    assert experiment(images, text, *flags) == 0
    (line,) = table_in(images)
    assert line["sampler"] == "ladder"
    result = ptt_dist.Run(images / "out" / "runs" / "toy-h4-s0").evaluate()
    assert float(line["log-likelihood"]) == pytest.approx(
        result.exact_log_likelihood, abs=4 * float(line["±"])
    )
    assert float(line["share error"]) < 0.25 and float(line["r of covariances"]) > 0.9
    assert (images / "out" / "samples.png").exists()


def test_the_peak_of_a_curve_is_not_its_luckiest_point():
    curve = [(time, -abs(time - 60) / 100 + (time == 20)) for time in range(100)]
    assert measures.peak(curve, -0.4) == pytest.approx(-0.01)
    assert measures.peak([(0, -9), (1, -3), (2, -4)], None) == -3
    assert measures.peak(curve[:50], -0.1) == -0.1 and measures.peak([], None) is None


def test_snapshots_get_their_likelihoods_from_the_ladder_after_the_fact(tmp_path):
    settings = {"hidden": 4, "chains": 64, "batch": 64, "updates": 460, "sweeps": 1}
    run = ptt_dist.train("builtin:modes,noise=0.1", tmp_path, method="pcd", **settings)
    saved = SavedModel.load(RunFolder(run.path))
    ascent = ascend(solo_team(), saved, 3000, 4096)
    exact = {
        update: Enumeration(saved.route.at(place)).log_likelihood(saved.rows.test.rows)
        for place, update in enumerate((200, 300, 450), 1)
    }
    # Four errors of a log Z: some links of 0.02 each, and 1 / √2048 for the step aside.
    assert ascent.updates == list(exact) and len(ascent.samples) == 3000
    assert ascent.likelihoods == pytest.approx(list(exact.values()), abs=0.15)
    resumed = ascend(None, SavedModel.load(saved.folder), 3000, 4096)  # Without a team to climb.
    assert resumed.likelihoods == ascent.likelihoods
    assert np.array_equal(resumed.samples, ascent.samples)


def test_the_isl_table_has_three_samplers_and_the_reference(images, capsys):
    text = f"""
    families = [{{ name = "toy", data = "train.npy" }}]
    seeds = [0]
    {SMALL}coding = "grey"
    [experiment]
    measure = "isl"
    samples = 200
    images = "test.npy"
    reference = "train.npy"
    [variants]
    SML = {{ method = "pcd" }}
    """
    assert experiment(images, text, "--isl-sweeps=10") == 0
    assert experiment(images, text) == 2 and "isl_sweeps = 10" in capsys.readouterr().err
    model, reference = table_in(images)
    train, test = (np.load(images / f"{name}.npy") / 256 for name in ("train", "test"))
    logs = special.logsumexp(stats.norm.logpdf(test[:, None], train, 0.16).sum(2), 1) - np.log(200)
    assert float(reference["tempered"]) == pytest.approx(logs.mean(), abs=1e-3)
    capsys.readouterr()
    flags = "--ladder=saved", "--isl=test.npy", "--isl-method=gibbs-data", "--isl-count=200"
    assert (
        command(images, "evaluate", "out/runs/toy-SML-h4-s0", *flags, "--isl-sweeps=10", "--json")
        == 0
    )
    assert json.loads(capsys.readouterr().out)["isl"] == pytest.approx(
        float(model["Gibbs from test"])
    )


def test_grey_samples_average_to_the_models_means():
    model = Rbm.from_arrays(
        {"weights": np.full((5, 2), 1.5), "visible_bias": np.arange(-3, 2), "hidden_bias": [-4, -5]}
    )
    rows = Enumeration(model).sample(40_000, 0)
    means = isl.visible_means(model, rows, 0)
    assert len(means.unique(dim=0)) == 3  # One for each number of hidden units that are on.
    torch.testing.assert_close(means.mean(0), torch.tensor(rows).float().mean(0), rtol=0, atol=0.01)


def test_the_posters_reference_is_reproduced(shared_data):
    file, grey = shared_data / "mnist" / "mnist_grey_10k.npz", ReadOptions(coding="grey")
    sets = (load_table(f"{file}:{name}", options=grey) for name in ("train", "test"))
    score = isl.parzen(*map(isl.intensities, sets))
    assert (round(score.value, 2), round(score.error, 2)) == (239.88, 2.30)


@pytest.mark.parametrize(
    ("old", "new", "flags", "words"),
    [
        ('measure = "exact"', 'measure = "joy"', (), "measure = 'joy' is refused"),
        ('measure = "exact"', "", (), "needs a table [experiment]"),
        ('measure = "exact"', 'measure = "isl"', (), "needs grey test images"),
        ("builtin:modes,rows=200,noise=0.1", "builtin:family", (), "needs built-in binary data"),
        ("builtin:modes,rows=200,noise=0.1", "gone.txt", (), "--data FOLDER"),
        ("CD =", '"../CD" =', (), "does not suit a folder"),
        ("sweeps = 1", 'config = "gone.toml"', (), "gone.toml"),
        ("", "", ("--minutes", 1, "--updates", 5), "Give one"),
        ("", "", ("--ladder-rows", 0), "ladder_rows = 0 is refused"),
        ("", "", ("--minutes", 0), "minutes = 0.0 is refused"),
    ],
)
def test_a_bad_experiment_is_refused_before_anything_is_made(
    tmp_path, capsys, old, new, flags, words
):
    assert experiment(tmp_path, TOY.replace(old, new), *flags) == 2
    assert words in capsys.readouterr().err and not (tmp_path / "out").exists()
