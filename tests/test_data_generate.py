import itertools

import numpy as np
import pytest

from ptt_dist.data.alphabet import BINARY, DNA, PROTEIN, RNA
from ptt_dist.data.generate import generate_family
from ptt_dist.data.read import load_table
from ptt_dist.errors import InputError


@pytest.mark.parametrize("alphabet", [PROTEIN, RNA, DNA, BINARY], ids=lambda a: a.name)
def test_subfamilies_are_well_separated_and_shuffled(alphabet):
    family = generate_family(alphabet=alphabet)
    assert family.table.rows.shape == (5000, 60)
    assert np.bincount(family.labels).tolist() == [2000, 1500, 1000, 500]
    assert len(set(family.labels[:100])) == 4
    assert (family.assign(family.table.rows) == family.labels).mean() > 0.99


def test_counts_are_the_nearest_to_the_shares():
    family = generate_family(rows=101, shares=(0.6, 0.385, 0.015))
    assert np.bincount(family.labels).tolist() == [61, 39, 1]


def test_rows_follow_the_exact_likelihood():
    family = generate_family(rows=200_000, columns=3, alphabet=RNA)
    every_row = np.array(list(itertools.product(range(5), repeat=3)), dtype=np.uint8)
    probability = np.exp(family.log_likelihood(every_row))
    assert probability.sum() == pytest.approx(1, abs=1e-12)
    counts = np.bincount(family.table.rows @ [25, 5, 1], minlength=125)
    expected = 200_000 * probability
    assert (np.abs(counts - expected) < 5 * np.sqrt(expected) + 2).all()


def test_the_seed_alone_sets_the_profiles():
    small, large, other = (generate_family(n, seed=s) for n, s in [(9, 1), (99, 1), (9, 2)])
    np.testing.assert_array_equal(small.profiles, large.profiles)
    assert not np.array_equal(small.profiles, other.profiles)


def test_the_source_regenerates_the_table():
    table = load_table("builtin:family, rows=50,columns=7,alphabet=RNA,shares=.33/.33/.33,seed=3")
    assert (table.rows.shape, table.alphabet) == ((50, 7), RNA)
    np.testing.assert_array_equal(load_table(table.source).rows, table.rows)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("famly", "builtin:family"),
        ("family,colums=3", "Did you mean 'columns'"),
        ("family,rows=many", "whole number"),
        ("family,rows", "whole number"),
        ("family,rows=0", "1 or more"),
        ("family,rows=1,rows=2", "twice"),
        (f"family,rows={10**30}", "memory"),
        ("family,seed=-1", "0 or more"),
        ("family,alphabet=amino", "protein, rna, dna, binary"),
        ("family,shares=0.5,0.5", "separated by '/'"),
        ("family,shares=0.6/0.3", "add up to 1"),
        ("family,shares=nan/1", "positive"),
    ],
)
def test_bad_options_are_explained(source, words):
    with pytest.raises(InputError, match=words):
        load_table(f"builtin:{source}")
