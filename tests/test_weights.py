"""Row weights: the search for homologues, the user's own, and their place in a run."""

import io
import logging
import signal
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

import ptt_dist
from ptt_dist.analysis.speed import plan
from ptt_dist.data import homologues
from ptt_dist.data.alphabet import PROTEIN
from ptt_dist.data.homologues import Workers, count_homologues, find_homologues
from ptt_dist.data.names import Names
from ptt_dist.data.table import Table
from ptt_dist.data.weights import load_weights
from ptt_dist.errors import InputError, Stopped
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training import division
from ptt_dist.training.dataset import Inputs, StoredRows
from ptt_dist.training.settings import Settings

TINY = {"hidden": 3, "updates": 4, "chains": 16, "batch": 32, "audit": "off", "reservoir": 1}


def family(count, columns, states=21, founders=12, rate=0.22, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.integers(states, size=(founders, columns))[rng.integers(founders, size=count)]
    changed = rng.random(rows.shape) < rng.uniform(0, rate, (count, 1))
    return np.where(changed, rng.integers(states, size=rows.shape), rows).astype(np.uint8)


def close_pairs(rows):
    return np.array([5 * (rows == row).sum(1) >= 4 * rows.shape[1] for row in rows])


def first_of_cluster(close):
    labels = connected_components(close)[1]
    return np.unique(labels, return_index=True)[1][labels]


def fasta(path, rows):
    path.write_text("".join(f">s{k}\n{PROTEIN.decode(row)}\n" for k, row in enumerate(rows)))
    return path


@given(st.integers(1, 600), st.integers(1, 90), st.sampled_from([2, 5, 21, 60]), st.integers(1, 3))
def test_counts_and_clusters_are_those_of_all_pairs(count, columns, states, threads):
    rows = family(count, columns, states, seed=count)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(homologues, "_TASK_WORK", 1)  # One task per tile.
        found = find_homologues(rows, Workers(threads))
    close, some = close_pairs(rows), np.arange(0, count, 7)
    assert found.exact and np.array_equal(found.counts, close.sum(1))
    assert np.array_equal(found.clusters, first_of_cluster(close))
    assert np.array_equal(count_homologues(rows, some), close.sum(1)[some])


@pytest.mark.parametrize("columns", [4, 5, 15, 35, 79, 80, 159, 160, 300, 1279, 1280, 5121])
def test_exactly_80_percent_is_close_and_gaps_match(columns):
    rows, limit = np.zeros((3, columns), np.uint8), columns // 5
    rows[1, :limit], rows[2, columns - limit - 1 :] = 1, 2
    assert find_homologues(rows).counts.tolist() == [2, 2, 1]


def test_an_estimate_is_near_joins_no_strangers_and_ignores_threads():
    rows = family(1500, 40, founders=60)
    exact, one = find_homologues(rows), find_homologues(rows, work=10**8)
    other = find_homologues(rows, Workers(3), work=10**8)
    assert not one.exact
    assert np.array_equal(one.counts, other.counts) and np.array_equal(one.clusters, other.clusters)
    assert np.array_equal(exact.clusters[one.clusters], exact.clusters)
    assert (one.counts == exact.counts).mean() > 0.95


def test_an_estimate_makes_up_for_the_pairs_that_it_never_sees():
    rows = family(6000, 60, founders=1, rate=0.1)
    estimate = find_homologues(rows, work=10**8).counts
    assert estimate.mean() == pytest.approx(find_homologues(rows).counts.mean(), rel=0.05)


NAMED = Table(
    np.zeros((3, 2), np.uint8),
    PROTEIN,
    "family.fasta",
    names=Names(np.frombuffer(b"a/1-9\nb,c\n7\n", np.uint8)),
)


def npy(values):
    np.save(buffer := io.BytesIO(), np.array(values))
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        b"0.5\n0\n2\n",
        b"\xef\xbb\xbfweight\r\n5e-1\r\n\r\n0\r\n+2.\r\n",
        "My weights\rname\tw\r7\t2\rb,c\t0\r>a/1-9 kinase\t.5".encode("utf-16"),
        b'# saved\n"name","weight",\n"b,c",0,\n"a/1-9", 0.5,\n7,2,\n,,\n',
        b"a/1-9;0,5\nb,c;0\n7;2\n",
        b"a/1-9   0.5\nb,c 0\n7 2\n",
        b",0\n0,0.5\n1,0\n2,2\n",
        b"0.5 0 2",
        npy([[0.5], [0], [2]]),
    ],
)
def test_weights_as_people_save_them(tmp_path, content):
    (tmp_path / "w").write_bytes(content)
    assert load_weights(str(tmp_path / "w"), NAMED).tolist() == [0.5, 0, 2]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"1\n\n-1\n1\n", "line 3: the weight -1"),
        (b"NaN\n1\n1\n", "line 1: the weight nan"),
        (b"NA\n1\n1\n1\n", "line 1: 'NA' is not a number"),
        (b"1\n1e999\n1\n", "line 2: the weight inf"),
        (b"1\n1_0\n1\n", "line 2: '1_0' is not a number"),
        (b"1\n1\n", "has 2 weights, but family.fasta has 3 rows"),
        (b"", "has 0 weights"),
        (b"1\n" * 999, "has over"),
        (b"0,5\n0,25\n1,5\n", "line 1: '0' names no row.*decimal points"),
        (b"7 1\n7 1\nb,c 1\n", "line 2: '7' is also on line 1"),
        (b"7\t1\nb,c\t1\t2\n", "line 2: 3 field"),
        (npy([1, -2, 1]), "row 2: the weight -2"),
        (npy(np.ones((3, 3))), "shape"),
        (npy([1, 2, None]), "no array of 3 numbers"),
        (npy([1, 2, 3])[:-1], "damaged"),
    ],
)
def test_bad_weights_are_refused_with_the_place(tmp_path, content, words):
    (tmp_path / "w").write_bytes(content)
    with pytest.raises(InputError, match=words):
        load_weights(str(tmp_path / "w"), NAMED)


@given(st.text('017.,;\t\n -e"a#\0', max_size=14), st.booleans())
def test_any_text_is_weights_or_refused(tmp_path_factory, text, named):
    (path := tmp_path_factory.getbasetemp() / "any").write_text(text)
    try:
        values = load_weights(str(path), NAMED if named else replace(NAMED, names=None))
    except InputError:
        return
    assert values.shape == (3,) and (values >= 0).all()


@pytest.mark.parametrize("binary", [True, False])
def test_a_row_of_weight_two_acts_as_that_row_twice(tmp_path, binary):
    rows = family(60, 30, 2 if binary else 21, founders=3)
    weights = 1 + np.arange(60) % 3

    def trained(name, rows, weights):
        data = rows if binary else fasta(tmp_path / f"{name}.fasta", rows)
        return ptt_dist.train(data, tmp_path / name, weights=weights, holdout=0, **TINY)

    weighted, twice = trained("a", rows, weights), trained("b", rows.repeat(weights, 0), "none")
    for name, values in weighted.parameters().items():
        assert values.tobytes() == twice.parameters()[name].tobytes()
    one, other = weighted.evaluate(), twice.evaluate()
    assert (one.weights, other.weights, one.effective_rows) == ("given", "none", 120)
    assert one.log_likelihood == pytest.approx(other.log_likelihood, abs=1e-4)
    assert one.unweighted_log_likelihood == weighted.evaluate(rows).log_likelihood


def test_a_run_keeps_its_automatic_weights(tmp_path, monkeypatch, caplog):
    rows = family(100, 20, founders=30)
    data, expected = fasta(tmp_path / "f.fasta", rows), 1 / close_pairs(rows).sum(1)
    monkeypatch.setattr(logging.getLogger("ptt_dist"), "handlers", [caplog.handler])
    caplog.set_level("INFO", "ptt_dist")
    run = ptt_dist.train(data, tmp_path / "run", **TINY)
    stored = StoredRows.open(RunFolder(run.path))
    for side in (stored.train, stored.test):
        assert np.array_equal(side.weights, 1 / close_pairs(side.rows).sum(1))
    assert f"90 rows ({stored.train.total:.1f} effective)" in caplog.text
    whole = run.evaluate(data)
    assert (whole.weights, whole.effective_rows) == ("auto", pytest.approx(expected.sum()))
    assert whole.log_likelihood != whole.unweighted_log_likelihood

    plain = ptt_dist.train(data, tmp_path / "plain", weights="none", **TINY)
    assert np.array_equal(StoredRows.open(RunFolder(plain.path)).test.rows, stored.test.rows)
    with pytest.raises(InputError, match="weights auto"):
        ptt_dist.compare([run.path, plain.path])

    monkeypatch.delattr(division, "find_homologues")
    assert ptt_dist.train(data, run.path, updates=5).evaluate().effective_rows == stored.test.total


def test_a_resume_needs_no_weights_file_but_notices_another(tmp_path):
    rows, path, out = family(30, 12, 2), tmp_path / "w.txt", tmp_path / "run"
    for refused in (np.zeros(30), np.ones(29), np.ones((30, 2)), "atuo"):
        with pytest.raises(InputError, match="weights"):
            ptt_dist.train(rows, out, weights=refused, **TINY)
    assert not out.exists()
    np.savetxt(path, np.arange(30))
    assert ptt_dist.train(rows, out, weights=path, **TINY).settings["weights"] == "w.txt"
    np.savetxt(path, np.ones(30))
    for other in (path, "auto", np.ones(30)):
        with pytest.raises(InputError, match=r"other (weights|settings)"):
            ptt_dist.train(rows, out, weights=other)
    path.unlink()
    for same in (path, None, np.arange(30)):
        assert ptt_dist.train(rows, out, weights=same, updates=5).settings["weights"] == "w.txt"


def test_a_signal_ends_a_long_search(monkeypatch):
    def signalled(rows, workers):
        signal.raise_signal(signal.SIGUSR1)
        return find_homologues(rows, workers)

    monkeypatch.setattr(division, "find_homologues", signalled)
    monkeypatch.setattr(division, "_GRACE_SECONDS", 0)
    with pytest.raises(Stopped, match="SIGUSR1 while comparing"):
        division.divide(NAMED, None, Settings())


def test_an_estimate_is_announced(monkeypatch, caplog):
    monkeypatch.setattr(division, "find_homologues", lambda *given: find_homologues(*given, 1))
    monkeypatch.setattr(logging.getLogger("ptt_dist"), "handlers", [caplog.handler])
    divided = division.divide(Table(family(30, 20), PROTEIN, "f"), None, Settings())
    sizes = {"train_rows": 27, "test_rows": 3, "settings": {"weights": "auto"}}
    division.report_division(divided.described(3) | sizes)
    assert "approximate" in caplog.text


def test_plan_samples_a_large_family_instead_of_searching_it(monkeypatch):
    inputs = Inputs(Table(family(2000, 40, founders=400, rate=0.1), PROTEIN, "f"), None)
    held, effective, guesses = plan._sides(inputs, Settings(), None, 1)
    assert (held, guesses) == (200, [])
    monkeypatch.setattr(plan, "QUICK_WORK", 0)
    monkeypatch.delattr(division, "find_homologues")
    held, estimate, guesses = plan._sides(inputs, Settings(), None, 1)
    assert (held, estimate) == (200, pytest.approx(effective, rel=0.1))
    assert any("estimated" in guess for guess in guesses)
