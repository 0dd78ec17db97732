"""Delimited text and VCF."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import load, saved, spelled, state_rows, vcf

from ptt_dist.data.alphabet import BINARY
from ptt_dist.errors import InputError

SPELLINGS = [
    ("0", "1"),
    ("0.0", "1.0"),
    ("-1", "+1"),
    (f"{-1:.18e}", f"{1:.18e}"),
    ('"0"', '"1"'),
    ("FALSE", "True"),
]


@settings(max_examples=100)
@given(st.data(), st.sampled_from([" ", "   ", "\t", ",", ", ", ";"]), st.sampled_from(SPELLINGS))
def test_tables_are_reread(data, separator, spelling):
    rows = data.draw(state_rows(BINARY))
    title, header, named = (data.draw(st.booleans()) for _ in range(3))
    names, sites = [f"é{i}" for i in range(len(rows))], [f"rs{j}" for j in range(rows.shape[1])]
    lines = [["Haplotypes"]] * title + [["who"] * named + sites] * header
    lines += [[names[i]] * named + [spelling[v] for v in row] for i, row in enumerate(rows)]
    table = load(data.draw(saved([separator.join(line) for line in lines])))
    np.testing.assert_array_equal(table.rows, rows)
    assert list(table.names or []) == names * named
    assert list(table.site_names or []) == sites * header


@pytest.mark.parametrize(
    ("text", "names", "sites"),
    [
        ("011\n100\n001\n", "", ""),
        ("Chromosome 1\n011\n100\n001\n", "", ""),
        ("# saved by NumPy\n0 1 1\n1 0 0\n0\t0  1\n", "", ""),
        ("\ufeff0;1;1\r\n1;0;0\r\n;;\r\n0;0;1\r\n", "", ""),
        ("sep=;\n0,0;1,0;1,0\n1,0;0,0;0,0\n0,0;0,0;1,0\n", "", ""),
        ("Table 1,,,,\n,,,,\n0,1,1,,\n1,0,0,,\n0,0,1,,\n", "", ""),
        ("0,1,2\n0,1,1\n1,0,0\n0,0,1\n", "", "0|1|2"),
        (",0,1,2\n0,0,1,1\n1,1,0,0\n2,0,0,1\n", "0|1|2", "0|1|2"),
        ('"V1" "V2" "V3"\n"1" 0 1 1\n"2" 1 0 0\n"3" 0 0 1\n', "1|2|3", "V1|V2|V3"),
        ("id,17,90,412\n31,0,1,1\n8,1,0,0\n20,0,0,1\n", "31|8|20", "17|90|412"),
        ("ind 0\t0\t1\t1\nind 1\t1\t0\t0\nNA\t0\t0\t1\n", "ind 0|ind 1|NA", ""),
        ('"Li, A",0,1,1\nO\'Neil,1,0,0\n=x,0,0,1\n', "Li, A|O'Neil|=x", ""),
        ("x,y,z\n0,1,1\nx,y,z\n1,0,0\n0,0,1\n", "", "x|y|z"),
    ],
)
def test_tables_read_as_people_save_them(text, names, sites):
    table = load(text.encode())
    assert spelled(table) == ["011", "100", "001"]
    assert ("|".join(table.names or []), "|".join(table.site_names or [])) == (names, sites)


@pytest.mark.parametrize(
    ("names", "owners"),
    [("p_A q_A p_B q_B", [0, 1, 0, 1]), ("p p q q", [0, 0, 1, 1]), ("i_1 i_2 i_3 i_4", None)],
)
def test_haplotypes_of_one_person_have_one_owner(names, owners):
    table = load("".join(f"Real {name} 0 1\n" for name in names.split()).encode())
    assert list(table.names) == names.split()
    assert (None if table.owners is None else table.owners.tolist()) == owners


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"0 1\n0 2\n", "line 2, column 2: '2'"),
        (b"0 x 1\n0 1 1\n", "line 1, column 2: 'x'"),
        (b"x,1\n0,1\n1,1\n", "line 1, column 1: 'x'"),
        (b"2 2 2\n0 1 1\n", "line 1, column 1: '2'"),
        (b"2,1\n0,1\n1,1\n", "line 1, column 1: '2'"),
        (b"0 1\n0 1 1\n1 0 0\n", "line 2.*3 fields, but line 1 has 2"),
        (b"01\n0x\n", "line 2, column 2: 'x'"),
        (b"0 1 1\n01 1 0\n", "line 2, column 1: '01'"),
        (b"0,\n0,1\n", "line 1, column 2: '' is a missing"),
        (b"0\t\t1\n", "column 2.*missing"),
        (b"0,1\n#N/A,1\n", "line 2, column 1.*missing"),
        (b"0 1\n1 -1\n", r"both 0 \(line 1\) and -1 \(line 2\)"),
        (b"MKWL\nMRWI\n", "'>' line"),
        (vcf("0|1 1|0", "0|1"), "line 4: 10 fields.*truncated"),
        (vcf("0|1 1|0", "0|1 0|1 0|1"), "line 4: 12 fields"),
        (vcf("0|1 1|x"), "line 3.*7:100.*cannot be read"),
        (vcf("0|1 1|3"), "'s2'.*ALT does not list"),
        (vcf("0|1 1|0|1"), "'s2'.*more than two alleles"),
        (vcf("0|1").replace(b"GT", b"DS"), "must have GT"),
        (vcf("0|1") + vcf("0|1 0|0"), "other samples"),
        (vcf("0|1").replace(b"\t", b";"), "tabs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tables_are_explained(content, words):
    with pytest.raises(InputError, match=f"sample.*{words}"):
        load(content)


GAPPY = b"0,NA,1\n1,1,0\n"


@pytest.mark.parametrize(
    ("content", "place", "option", "choice", "rows"),
    [
        (GAPPY, "line 1, column 2: 'NA'", "missing", "drop", ["01", "10"]),
        (GAPPY, "line 1, column 2: 'NA'", "missing", "zero", ["001", "110"]),
        (b"0 1\n1 1\n\n0\n", "line 4", "ragged", "drop", ["01", "11"]),
        (b"70,-1,1\n12,1,1\n", "line 1, column 1: '70'", "id_columns", 1, ["01", "11"]),
        (vcf("0|1", "1|."), "'7:200:A:C'), sample 's1'", "missing", "drop", ["0", "1"]),
        (vcf("0|1", "1"), "haploid", "missing", "zero", ["01", "10"]),
        (vcf("1/1", "0/1"), "line 4", "unphased", "drop", ["1", "1"]),
        (vcf("1/1", "0/1"), "line 4", "unphased", "keep", ["10", "11"]),
        (vcf("0|2", "1|0"), "line 3", "multiallelic", "drop", ["1", "0"]),
        (vcf("0|2", "1|0"), "line 3", "multiallelic", "merge", ["01", "10"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_option_that_resolves_it(content, place, option, choice, rows):
    with pytest.raises(InputError) as refusal:
        load(content)
    assert place in str(refusal.value)
    assert f"--{option.replace('_', '-')} {choice}" in str(refusal.value)
    table = load(content, **{option: choice})
    assert spelled(table) == rows
    assert table.notes[0].endswith(": 1")


@given(st.data(), st.booleans())
def test_vcf_is_reread(data, with_depths):
    rows = data.draw(state_rows(BINARY)).T  # Its columns are at least two, so they make a sample.
    rows = rows[: len(rows) // 2 * 2]
    suffix = ":9" * with_depths
    records = [" ".join(f"{a}|{b}{suffix}" for a, b in site.reshape(-1, 2)) for site in rows.T]
    text = vcf(*records).decode().replace("GT", "GT:DP" if with_depths else "GT")
    table = load(data.draw(saved(text.splitlines())))
    np.testing.assert_array_equal(table.rows, rows)
    np.testing.assert_array_equal(table.owners, np.arange(len(rows)) // 2)


def test_a_haploid_sample_has_one_row():
    table = load(vcf("1 0|1", "0 1|1"))
    assert (spelled(table), table.owners.tolist()) == (["10", "01", "11"], [0, 1, 1])
    assert list(table.names) == ["s1", "s2_A", "s2_B"]


def test_a_file_for_a_run_is_matched_by_the_names_of_its_sites():
    trained = load(vcf("0|1", ".|.", "1|1"), missing="drop")
    run = {"run": (BINARY, 2), "site_names": trained.site_names, "missing": "drop"}
    assert spelled(load(vcf("1|0", "./.", "0|1"), **run)) == ["10", "01"]
    assert spelled(load(vcf("0|1", "0|0", positions=[300, 100]), **run)) == ["00", "01"]
    assert spelled(load(b"7:300:A:C,7:100:A:C\n0,1\n", **run)) == ["10"]
    assert spelled(load(b"0 1\n", **run)) == ["01"]
    for other in (vcf("0|1", "0|1"), vcf("0|1", "0|1", positions=[5, 6])):
        with pytest.raises(InputError, match=r"the run's site '7:.00:A:C' 0 times"):
            load(other, **run)
    # Dropping the first record would leave two columns too, but not the run's two.
    for names in (trained.site_names, None):
        with pytest.raises(InputError, match=r"line 3.*missing"):
            load(vcf(".|.", "0|1", "1|1"), **run | {"site_names": names})


def test_saved_id_columns_yield_to_the_columns_of_the_run():
    for content in (b"70,0,1\n", b"0,1\n"):
        assert spelled(load(content, run=(BINARY, 2), id_columns=1)) == ["01"]
