"""`import`, `sample`, and log Z after the fact, against enumeration."""

import gzip
import json

import numpy as np
import pytest
import zarr
from ranks import command, launch
from scipy import stats
from tiny import (
    FALSE_ALARM,
    SHAPES,
    all_states,
    fits,
    probabilities,
    random_model,
    state_numbers,
    two_modes,
)

import ptt_dist
from ptt_dist.analysis.drawing import effective_count
from ptt_dist.data.read import load_table
from ptt_dist.model.clamp import Clamp
from ptt_dist.model.exact import Enumeration
from ptt_dist.model.rbm import Rbm, Shape
from ptt_dist.sampling import route

MODELS = {"binary": (SHAPES["binary"], "01"), "rna": (Shape((3, 5), 3), "-ACGU")}
SPACED = 2.2  # The correlation time of draws that are one mean age apart, at most.


def imported(folder, model, letters, data, **options):
    np.savez(folder / "model.npz", **model.arrays(), alphabet=letters)
    return ptt_dist.import_model(folder / "model.npz", data, folder / "run", **options)


@pytest.fixture(scope="module", params=MODELS)
def small(request, tmp_path_factory):
    shape, letters = MODELS[request.param]
    model = random_model(shape, 1, 1.2)
    data = Enumeration(model).sample(300, 0)
    return imported(tmp_path_factory.mktemp("small"), model, letters, data), model


def test_an_imported_model_gets_its_log_z_and_verdict(small):
    run, model = small
    assert np.array_equal(run.parameters()["weights"], model.weights)
    first, whole = run.evaluate(), run.evaluate(ladder="whole")
    assert first.verdict == "consistent" and first.log_z != whole.log_z
    for result in first, whole:
        assert abs(result.log_z - result.exact_log_z) < 4 * result.log_z_error < 0.2
    with pytest.raises(ptt_dist.InputError, match="imported"):
        ptt_dist.train("builtin:family,rows=9", run.path)


def test_samples_have_the_exact_distribution(small):
    run, model = small
    drawn = run.sample(40_000)
    assert drawn.rows.shape == (40_000, model.shape.sites)
    assert 40_000 / (2 * SPACED) < drawn.effective_count <= 40_000
    assert fits(model, drawn.rows, SPACED)
    assert not fits(Rbm(model.shape, model.values * 1.15), drawn.rows, SPACED)


@pytest.mark.parametrize("broken", [False, True])
def test_clamped_samples_have_the_exact_conditional(small, broken, monkeypatch):
    if broken:  # Overwriting the sites afterwards is not conditioning.
        monkeypatch.setattr(Clamp, "condition", lambda clamp, model: model)
    run, model = small
    rows = run.sample(30_000, clamp=f"2={run.alphabet[1]}").rows
    allowed = (all_states(model.shape)[:, 1] == 1).numpy()
    expected = probabilities(model)[allowed] / probabilities(model)[allowed].sum() * len(rows)
    seen = np.bincount(state_numbers(model.shape, rows), minlength=len(allowed))[allowed]
    assert seen.sum() == len(rows)
    statistic = ((seen - expected) ** 2 / expected)[expected > 10].sum() / SPACED
    assert (stats.chi2.sf(statistic, (expected > 10).sum()) > FALSE_ALARM) != broken


@pytest.mark.parametrize("method", ["gibbs-random", "gibbs-data", "pt"])
def test_the_plainer_methods_are_right_where_mixing_is_easy(small, method):
    run, model = small
    sweeps = 1000 if method == "pt" else 45  # Its draws are then 10 rounds apart.
    drawn = run.sample(5050, method=method, sweeps=sweeps, temperatures=4)
    assert len(drawn.rows) == 5050 and drawn.effective_count is None
    assert fits(model, drawn.rows)


def test_every_format_holds_the_same_rows(small, tmp_path):
    run, _ = small
    options = {"method": "gibbs-data", "sweeps": 1, "seed": 4}
    rows = run.sample(2100, **options).rows
    for name in ("a.fasta", "a.fa.gz", "a.txt", "a.npy", "a.zarr"):
        assert run.sample(2100, tmp_path / name, **options).rows is None
        with pytest.raises(ptt_dist.InputError, match="already exists"):
            run.sample(1, tmp_path / name, **options)
    assert np.array_equal(load_table(tmp_path / "a.fasta").rows, rows)
    assert (
        gzip.decompress((tmp_path / "a.fa.gz").read_bytes()) == (tmp_path / "a.fasta").read_bytes()
    )
    assert np.array_equal(np.load(tmp_path / "a.npy"), rows)
    assert np.array_equal(zarr.open_array(tmp_path / "a.zarr")[:], rows)
    separator = " " if run.alphabet == "01" else ""
    lines = [separator.join(run.alphabet[state] for state in row) for row in rows]
    assert (tmp_path / "a.txt").read_text().splitlines() == lines
    assert len(list(tmp_path.iterdir())) == 5


def test_force_replaces_only_an_array_and_only_once_it_can(small, tmp_path, monkeypatch):
    run, _ = small
    zarr.create_array(tmp_path / "old.zarr", data=np.arange(3))
    zarr.open_group(tmp_path / "group.zarr")
    with pytest.raises(ptt_dist.InputError, match="already exists"):
        run.sample(5, tmp_path / "group.zarr", force=True)
    monkeypatch.setattr(route, "MAX_RUNGS", 0)
    with pytest.raises(ptt_dist.PttError, match="No ladder"):
        run.sample(5, tmp_path / "old.zarr", force=True)
    assert zarr.open_array(tmp_path / "old.zarr")[:].tolist() == [0, 1, 2]


def test_the_ladder_gives_the_shares_that_gibbs_sampling_cannot(tmp_path):
    model = two_modes(40, 3, 1.5)
    exact = (Enumeration(model).sample(200_000, 0).mean(1) > 0.5).mean()
    data = np.repeat(np.array([[0], [1]], np.uint8), 40, 1)[[0, 0, 0, 1]]
    run = imported(tmp_path, model, "01", data, audit="off")
    ladder, gibbs = run.sample(5000), run.sample(5000, method="gibbs-data", sweeps=50)
    tolerance = 4 * np.sqrt(exact * (1 - exact) / ladder.effective_count)
    assert abs((ladder.rows.mean(1) > 0.5).mean() - exact) < tolerance < 0.08
    assert (gibbs.rows.mean(1) > 0.5).mean() < 0.3


def test_the_ladder_does_not_step_over_a_mode_that_the_data_lack(tmp_path):
    result = imported(tmp_path, two_modes(40, 3, 0), "01", np.eye(40), audit="off").evaluate()
    assert abs(result.log_z - result.exact_log_z) < 4 * result.log_z_error < 0.3


def test_without_a_ladder_there_is_no_number(tmp_path, monkeypatch):
    monkeypatch.setattr(route, "MAX_RUNGS", 1)
    run = imported(tmp_path, two_modes(40, 3, 0), "01", np.eye(40))
    result = run.evaluate()
    assert result.log_z is result.log_likelihood is None
    assert result.verdict == "inconclusive" and "No ladder" in result.reasons[0]
    with pytest.raises(ptt_dist.PttError, match="No ladder"):
        run.sample(10, tmp_path / "samples.txt")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.npz", "run"]


@pytest.mark.parametrize("method", ["ptt", "pcd"])
def test_trained_runs_are_sampled_and_scored_through_their_saved_models(method, tmp_path):
    settings = {"hidden": 5, "updates": 250, "chains": 200, "batch": 200, "shrink": 0}
    settings |= {"reservoir": 4096, "audit": "off"}
    run = ptt_dist.train("builtin:family,rows=500,columns=20", tmp_path, method=method, **settings)
    assert (run.evaluate(ladder="saved").log_z is None) == (method == "pcd")
    result = run.evaluate()
    assert abs(result.log_z - result.exact_log_z) < 4 * result.log_z_error < 0.2
    assert run.evaluate(ladder="saved") == result
    assert ptt_dist.compare([tmp_path]).rankings[0].runs[0].log_likelihood == result.log_likelihood
    model = Rbm.from_arrays(run.parameters())
    drawn, exact = run.sample(5000, seed=3), Enumeration(model).sample(50_000, 0)
    difference = model.hidden_means(drawn.rows).mean(0) - model.hidden_means(exact).mean(0)
    assert difference.abs().max() < 4.5 * 0.5 * np.sqrt(1 / drawn.effective_count + 1 / 50_000)


def test_copies_add_nothing_to_the_effective_count():
    table = np.random.default_rng(0).poisson(20, (128, 4))
    assert effective_count(10 * table) == pytest.approx(table.sum(), rel=0.3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("?a?U", {1: 1, 3: 4}), ("2=AC, 4=-", {1: 1, 2: 2, 3: 0}), ("????", {})],
)
def test_clamps(text, expected):
    clamp = Clamp.parse(text, "-ACGU", 4)
    assert dict(zip(clamp.sites.tolist(), clamp.states.tolist(), strict=True)) == expected


@pytest.mark.parametrize("text", ["AC", "0=A", "4=AC", "1=T", "1=A,1=C", "x=A", ""])
def test_bad_clamps(text):
    with pytest.raises(ptt_dist.InputError, match="--clamp"):
        Clamp.parse(text, "-ACGU", 4)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"weights": None}, "no array 'weights'"),
        ({"weights": np.zeros((3, 5))}, "do not fit"),
        ({"alphabet": "-ACGU"}, "do not fit"),
        ({"hidden_bias": np.full(3, np.nan)}, "finite"),
        ({"alphabet": np.array([{}])}, "Cannot read"),
    ],
)
def test_bad_model_files(change, words, tmp_path):
    arrays = {**random_model(SHAPES["binary"], 0).arrays(), "alphabet": "01", **change}
    np.savez(
        tmp_path / "m.npz", **{key: value for key, value in arrays.items() if value is not None}
    )
    with pytest.raises(ptt_dist.InputError, match=words):
        ptt_dist.import_model(tmp_path / "m.npz", np.eye(5), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_commands_give_the_same_on_any_number_of_ranks(tmp_path):
    model, data = tmp_path / "m.npz", tmp_path / "d.npy"
    np.savez(model, **two_modes(12, 1.5, 1).arrays(), alphabet="01")
    np.save(data, np.tril(np.ones((12, 12))))
    results = []
    for size in (1, 3):
        run, out = tmp_path / f"run{size}", tmp_path / f"{size}.txt"
        texts = [
            launch(size, command(*arguments, "--json", "--threads=1")).expect(0).outputs[0]
            for arguments in (
                ("import", model, "--data", data, "--out", run),
                ("audit", model, "--data", data, "--effort", 0.05),
                ("sample", run, "--count", 3000, "--out", out),
            )
        ]
        results.append([*(json.loads(text.splitlines()[-1]) for text in texts), out.read_text()])
    assert results[0] == results[1] and results[0][0]["verdict"] == "consistent"
