"""What is computed from rows: fingerprints, moments and clusters."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ptt_dist.data import summary
from ptt_dist.data.alphabet import BINARY, PROTEIN, RNA, Alphabet
from ptt_dist.data.clusters import find_clusters, share_error
from ptt_dist.data.generate import generate_family
from ptt_dist.data.read import load_table
from ptt_dist.data.summary import one_hot, principal_directions, site_frequencies
from ptt_dist.data.table import fingerprint
from ptt_dist.errors import InputError

each_kind = pytest.mark.parametrize("alphabet", [BINARY, PROTEIN], ids=lambda a: a.name)


def dense(rows, alphabet):
    units = rows if alphabet.is_binary else np.eye(alphabet.states)[rows]
    return units.reshape(len(rows), -1).astype(float)


@pytest.mark.parametrize("letters", ["", "A", "AA", "A C", "Aé"])
def test_bad_alphabets_are_refused(letters):
    with pytest.raises(InputError):
        Alphabet(letters)


def test_fingerprint_sees_shape_and_content_but_not_layout():
    rows = generate_family(rows=10_000).table.rows
    changed = rows.copy()
    changed[-1, -1] ^= 1
    assert fingerprint(rows) == fingerprint(np.asfortranarray(rows))
    assert len({fingerprint(r) for r in (rows, changed, rows.reshape(60, -1))}) == 3


@given(st.sampled_from([BINARY, RNA, PROTEIN]), st.integers(1, 30), st.integers(1, 9))
def test_moments_of_small_data_are_exact(alphabet, count, sites):
    rows = np.random.default_rng(0).integers(alphabet.states, size=(count, sites), dtype=np.uint8)
    units = dense(rows, alphabet)
    np.testing.assert_array_equal(one_hot(rows, alphabet).toarray(), units)
    np.testing.assert_allclose(site_frequencies(rows, alphabet), units.mean(0))

    directions, variances = principal_directions(rows, alphabet, 12, 0)
    centred = units - units.mean(0)
    covariance = centred.T @ centred / count
    rank = min(12, np.linalg.matrix_rank(centred))
    assert directions.shape == (units.shape[1], rank) and directions.dtype == np.float32
    np.testing.assert_allclose(variances, np.linalg.eigvalsh(covariance)[::-1][:rank], rtol=1e-4)
    np.testing.assert_allclose(covariance @ directions, directions * variances, atol=1e-4)
    np.testing.assert_allclose(directions.T @ directions, np.eye(rank), atol=1e-5)


@each_kind
@pytest.mark.parametrize("distinct", [1, 3])
def test_rounding_is_not_taken_for_variance(alphabet, distinct):
    rows = generate_family(distinct, 100, alphabet).table.rows.repeat(3001, axis=0)
    assert len(principal_directions(rows, alphabet, 33, 0)[1]) == distinct - 1
    shares = find_clusters(rows, alphabet).shares(rows)
    np.testing.assert_allclose(shares, np.full(distinct, 1 / distinct))


def test_a_sample_of_sorted_rows_finds_the_same_directions(monkeypatch):
    family = generate_family()
    rows = family.table.rows[np.argsort(family.labels)]
    whole, variances = principal_directions(rows, PROTEIN, 3, 0)
    monkeypatch.setattr(summary, "_MOST_ROWS", 1000)
    sampled, estimates = principal_directions(rows, PROTEIN, 3, 0)
    np.testing.assert_array_equal(sampled, principal_directions(rows, PROTEIN, 3, 0)[0])
    np.testing.assert_allclose(estimates, variances, rtol=0.2)
    assert np.linalg.svd(whole.T @ sampled)[1].min() > 0.98


def test_directions_of_real_genomes_are_accurate(shared_data):
    rows = load_table(shared_data / "hgd" / "hgd_train.txt.gz").rows
    exact = np.linalg.eigvalsh(np.cov(rows.T, bias=True))[::-1][:33]
    np.testing.assert_allclose(principal_directions(rows, BINARY, 33, 0)[1], exact, rtol=0.02)


@each_kind
def test_clusters_recover_subfamilies(alphabet):
    family = generate_family(rows=2000, alphabet=alphabet)
    rows = family.table.rows
    clusters = find_clusters(rows, alphabet, count=4)
    assert (clusters.assign(rows) == family.labels).mean() > 0.98
    np.testing.assert_allclose(clusters.project(rows).mean(0), np.zeros(8), atol=1e-4)
    assert share_error(clusters, rows, rows) == 0
    assert share_error(clusters, rows, rows[family.labels == 0]) == pytest.approx(0.6, abs=0.02)
