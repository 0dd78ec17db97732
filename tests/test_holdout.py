"""Held-out rows: relatives stay on one side, or a warning says that they do not."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_weights import close_pairs, family

from ptt_dist.data.alphabet import BINARY, PROTEIN
from ptt_dist.data.split import holdout_split
from ptt_dist.data.table import Table
from ptt_dist.errors import InputError
from ptt_dist.training.division import divide
from ptt_dist.training.settings import Settings

fractions = st.floats(0, 1, exclude_max=True)


def split_of(rows, alphabet, owners=None, **settings):
    return divide(Table(rows, alphabet, "data", owners=owners), None, Settings(**settings)).split


def shared(labels, split):
    return set(labels[split.train].tolist()) & set(labels[split.test].tolist())


@given(st.integers(1, 200), fractions, st.integers(0, 99))
def test_holdout_is_a_sorted_partition(count, fraction, seed):
    split = holdout_split(count, fraction, seed)
    train, test = split.train, split.test
    assert sorted([*train, *test]) == list(range(count))
    assert train[0] == 0 and (np.diff(train) > 0).all() and (np.diff(test) > 0).all()
    assert abs(len(test) - count * fraction) <= 1
    assert bool(len(test)) == (fraction > 0 and count > 1)
    np.testing.assert_array_equal(test, holdout_split(count, fraction, seed).test)


@pytest.mark.parametrize("fraction", [-0.1, 1, float("nan")])
def test_bad_fractions_are_refused(fraction):
    with pytest.raises(InputError):
        holdout_split(10, fraction, 0)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=12), fractions, st.integers(0, 99))
def test_a_leak_is_never_silent(sizes, fraction, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    split = holdout_split(len(labels), fraction, seed, {"kin": labels})
    assert split.train[0] == 0 and bool(len(split.test)) == (fraction > 0 and len(labels) > 1)
    assert not shared(labels, split) or (split.separated and "separates kin" in split.warning)
    wanted = len(labels) * fraction
    assert split.warning or abs(len(split.test) - wanted) <= max(3, wanted / 4 + 1)


@pytest.mark.parametrize("seed", range(3))
def test_large_clusters_leave_the_share_as_asked(seed):
    labels = np.repeat(np.arange(104), [5, 500, 200, 95, *[2] * 100])
    split = holdout_split(1000, 0.1, seed, {"kin": labels})
    assert not shared(labels, split) and split.warning is None
    assert abs(len(split.test) - 100) <= 1 and len(set(labels[split.test])) > 40


@pytest.mark.parametrize("weights", ["auto", "none", [2.0] * 300])
def test_no_held_out_row_has_a_close_homologue_in_training(weights):
    rows = family(300, 30, founders=40)
    split = split_of(rows, PROTEIN, weights=weights)
    assert len(split.test) == 30 and split.warning is None
    assert not close_pairs(rows)[np.ix_(split.train, split.test)].any()


def test_binary_rows_keep_duplicates_and_people_together():
    rows, owners = family(400, 30, 2, founders=1, rate=0.6), np.arange(400) // 2
    split = split_of(rows, BINARY, owners)
    assert not shared(owners, split) and not shared(rows @ (1 << np.arange(30)), split)
    assert len(split.test) == 40 and split.warning is None


def test_small_images_are_split_by_pattern():
    bars = np.array([np.repeat(bits, 4) for bits in product((0, 1), repeat=4)], np.uint8)
    split = split_of(np.tile(bars, (50, 1)), BINARY)
    assert len(split.test) == 100 and not shared(np.arange(800) % 16, split)


def test_a_mutant_library_is_split_with_a_warning():
    rows = family(200, 100, founders=1, rate=0.04)
    split = split_of(rows, PROTEIN)
    assert (split.separated, split.kept_together) == (("close homologues",), ("duplicates",))
    assert len(split.test) == 20 and "200 of the 200 rows" in split.warning
    assert not shared(np.unique(rows, axis=0, return_inverse=True)[1].ravel(), split)


def test_few_outsiders_are_held_out_rather_than_homologues():
    split = holdout_split(1000, 0.1, 0, {"kin": np.maximum(np.arange(1000), 969)})
    assert split.test.tolist() == list(range(970, 1000)) and "instead of 100" in split.warning


def test_holding_out_most_of_the_diversity_is_announced():
    rows = np.vstack([family(180, 50, founders=1, rate=0.04), family(20, 50, founders=999, seed=1)])
    split = split_of(rows, PROTEIN)
    assert len(split.test) == 20 and "95% of the effective sequences" in split.warning
