"""Whole runs on one process, through the Python API, judged by enumeration."""

import numpy as np
import pytest

import ptt_dist
from ptt_dist.data.alphabet import BINARY, PROTEIN
from ptt_dist.data.generate import generate_family
from ptt_dist.model.exact import Enumeration, energies
from ptt_dist.model.rbm import Rbm
from ptt_dist.training.loop import Trainer

QUICK = {"hidden": 6, "chains": 256, "batch": 256, "reservoir": 4096, "audit": "off", "threads": 1}
LITERAL = {"centre": False, "shrink": 0, "step_cap": 0, "decay": 0}


def events(run, kind):
    return [line for line in run.metrics() if line["event"] == kind]


def assert_log_z_is_right(result):
    assert abs(result.log_z - result.exact_log_z) <= 4 * result.log_z_error <= 0.5


@pytest.mark.parametrize("alphabet", [BINARY, PROTEIN], ids=["binary", "protein"])
def test_ptt_learns_the_subfamilies_and_their_shares(alphabet, tmp_path):
    columns = 200 if alphabet.is_binary else 40
    family = generate_family(rows=2000, columns=columns, alphabet=alphabet, shares=(0.6, 0.3, 0.1))
    options = {**QUICK, "alphabet": alphabet.name, "updates": 800, "audit": "on"}
    run = ptt_dist.train(family.table.rows, tmp_path, **options)
    result = run.evaluate()
    assert_log_z_is_right(result)
    assert (result.updates, result.rows, result.verdict) == (800, 200, "consistent")
    assert len(events(run, "rung")) == result.rungs - 3 >= 1
    samples = Enumeration(Rbm.from_arrays(run.parameters())).sample(10_000, 0)
    shares = np.bincount(family.assign(samples), minlength=3) / 10_000
    np.testing.assert_allclose(shares, family.shares, atol=0.04)
    scores = events(run, "score")
    assert scores[-1]["test_log_likelihood"] == pytest.approx(result.log_likelihood)
    assert scores[-1]["train_log_likelihood"] > scores[0]["train_log_likelihood"] + 3
    best = run.evaluate(best=True, ladder="saved")
    assert best.log_likelihood == pytest.approx(max(s["test_log_likelihood"] for s in scores))


@pytest.mark.parametrize(
    ("pattern", "updates", "independent_sites", "gain"),
    [
        ("hgd/hgd_{}.txt.gz", 400, -489.8, 60),
        ("proteins/chorismate_mutase_{}.fasta.gz", 400, -198.7, 35),
    ],
)
def test_real_data(pattern, updates, independent_sites, gain, shared_data, tmp_path):
    train, test = (shared_data / pattern.format(part) for part in ("train", "test"))
    settings = {**QUICK, "hidden": 16, "updates": updates, "audit": "off"}
    run = ptt_dist.train(train, tmp_path, test=test, **settings)
    result = run.evaluate()
    assert_log_z_is_right(result)
    assert result.exact_log_likelihood > independent_sites + gain


def test_a_small_subfamily_gets_its_share(tmp_path):
    family = generate_family(shares=(0.5, 0.3, 0.185, 0.015))
    settings = {"hidden": 16, "updates": 800, "reservoir": 4096, "holdout": 0, "audit": "off"}
    run = ptt_dist.train(family.table.rows, tmp_path, alphabet="protein", **settings)
    samples = Enumeration(Rbm.from_arrays(run.parameters())).sample(20_000, 0)
    assert 0.01 < (family.assign(samples) == 3).mean() < 0.0225


def test_pcd_learns_but_claims_no_log_z(tmp_path):
    data = "builtin:family,rows=500,columns=20"
    start, end = (
        ptt_dist.train(data, tmp_path, method="pcd", updates=updates, **QUICK).evaluate(
            ladder="saved"
        )
        for updates in (1, 300)
    )
    assert end.log_z is end.log_likelihood is None
    assert end.exact_log_likelihood > start.exact_log_likelihood + 2
    with pytest.raises(ptt_dist.InputError, match="no best model"):
        ptt_dist.Run(tmp_path).parameters(best=True)


@pytest.mark.parametrize(
    "options",
    [
        {"kernels": "reference"},
        {"live_rungs": "all"},
        {"live_rungs": 3},
        {"anchors": 0, "flips": False, "jumps": 0},
    ],
    ids=str,
)
def test_other_ways_to_the_same_log_z(options, tmp_path):
    settings = {
        **QUICK,
        "updates": 200,
        "target_acceptance": 0.4,
        "shrink": 0,
        "chains": 128,
        "reservoir": 2048,
        **options,
    }
    run = ptt_dist.train("builtin:family,rows=500,columns=24", tmp_path, **settings)
    assert_log_z_is_right(run.evaluate())
    assert bool(events(run, "rung")) == (options.get("live_rungs") != "all")


@pytest.mark.parametrize(
    "text", [">a\nMKW\n>b\nMKW\n", ">only\nMKWLE\n", "1 1 0\n1 1 0\n", "1\n0\n"]
)
def test_constant_columns_and_unseen_letters_give_a_finite_model(text, tmp_path):
    (tmp_path / "data").write_text(text)
    settings = {"updates": 60, "chains": 128, "reservoir": 2048, "audit": "on"}
    run = ptt_dist.train(tmp_path / "data", tmp_path / "run", **QUICK | settings)
    parameters = run.parameters()
    assert all(np.isfinite(array).all() for array in parameters.values())
    assert parameters["weights"].shape[1:] == ((21, 6) if text[0] == ">" else (6,))
    unseen = np.full((1, len(parameters["weights"])), len(run.alphabet) - 1)
    assert np.isfinite(run.evaluate(unseen).log_likelihood)
    assert_log_z_is_right(run.evaluate())


def test_a_wide_model_starts_next_to_its_first_rung(tmp_path):
    seen = []
    options = {**QUICK, "hidden": 1000, "updates": 2, "chains": 64, "batch": 64, "reservoir": 1}
    run = ptt_dist.train(
        "builtin:family,rows=300,columns=100", tmp_path, progress=seen.append, **options
    )
    assert seen[0].acceptance > 0.7 and run.evaluate().exact_log_z is None


def test_no_step_exceeds_the_cap(tmp_path, monkeypatch):
    update, spreads = Trainer.update, []

    def watched(trainer):
        before, due = trainer.model, update(trainer)
        states = trainer.method.ladder.top_chains()[0][1].states
        spreads.append(float((energies(trainer.model, states) - energies(before, states)).std()))
        return due

    monkeypatch.setattr(Trainer, "update", watched)
    options = {**QUICK, "method": "pcd", "updates": 60, "lr": 2.0}
    ptt_dist.train("builtin:family,rows=500,columns=30", tmp_path, **options)
    assert 0.18 < max(spreads) < 0.24  # The cap scales the step as if its effect were linear.


def test_a_collapsed_link_rewinds_and_the_run_ends_right(tmp_path):
    options = {**QUICK, **LITERAL, "updates": 60, "lr": 1.0, "max_rewinds": 12}
    run = ptt_dist.train("builtin:family,rows=500,columns=30", tmp_path, **options)
    rewinds = events(run, "rewind")
    assert rewinds and all(line["update"] <= line["from_update"] for line in rewinds)
    assert run.evaluate().updates == 60 and np.abs(run.parameters()["weights"]).max() > 0.5
    assert_log_z_is_right(run.evaluate())


def test_rewinding_gives_up_with_advice(tmp_path):
    options = {**QUICK, **LITERAL, "lr": 500, "max_rewinds": 2, "audit": "on"}
    with pytest.raises(ptt_dist.PttError, match=r"halved 2 times.*lower --lr"):
        ptt_dist.train("builtin:family,rows=500,columns=30", tmp_path, **options)


def test_the_public_surface():
    assert all(getattr(ptt_dist, name).__doc__ for name in ptt_dist.__all__)
    assert not hasattr(ptt_dist, "Trainer")
