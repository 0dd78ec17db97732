"""Scores, mutations, contacts and activities, against plain formulas on models given by hand."""

import csv
import gzip
import json
import shutil
from itertools import combinations

import numpy as np
import pytest
from commands import command
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from tiny import all_states, probabilities, random_model

import ptt_dist
from ptt_dist.analysis import run as run_module
from ptt_dist.analysis.answers import contacts, units
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.alphabet import BINARY, PROTEIN
from ptt_dist.data.summary import one_hot
from ptt_dist.data.weighted import WeightedRows
from ptt_dist.model.exact import Enumeration, energies
from ptt_dist.model.rbm import Shape
from ptt_dist.storage.folder import RunFolder
from ptt_dist.storage.outputs import write_table
from ptt_dist.storage.records import write_record

QUERY = "hpMKWLEDF-HPYQACnsDEFGHIKLMNPQRSTVWYAC-Dw"  # 36 columns; the first residue is 24.
BARE = QUERY.replace("-", "").upper()
OTHER = "ACDEF--GHIKLMNPQRSTVWYYWVTSRQPNMLKIH"
NAMES = ["query/24-62", "=1+1", '"quoted', "-5", "é,@"]
PROTEINS, BITS = random_model(Shape((36, 21), 3), 0, 0.2), random_model(Shape((6,), 3), 1)


def states(text):
    return np.array([PROTEIN.letters.index(c) for c in text if not c.islower()], np.uint8)


def imported(folder, model, alphabet, data, **options):
    np.savez(folder / "model.npz", **model.arrays(), alphabet=alphabet.letters)
    return ptt_dist.import_model(
        folder / "model.npz", data, folder / "run", audit="off", threads=1, **options
    )


def table(path, separator="\t"):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.reader(stream, delimiter=separator))


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    """A run on a weighted A3M file, and the file's rows."""
    folder, rng = tmp_path_factory.mktemp("answers"), np.random.default_rng(0)
    texts = [QUERY, OTHER, *map(PROTEIN.decode, rng.integers(21, size=(200, 36)))]
    names = [*NAMES, *map(str, range(len(texts) - len(NAMES)))]
    records = (f">{name}\n{text}\n" for name, text in zip(names, texts, strict=True))
    (folder / "family.a3m").write_text("".join(records), "utf-8")
    weights = np.arange(len(texts)) % 3 + 1
    run = imported(folder, PROTEINS, PROTEIN, folder / "family.a3m", weights=weights)
    return run, np.array([states(text) for text in texts]), weights


@pytest.fixture(scope="module")
def bits(tmp_path_factory):
    run = imported(tmp_path_factory.mktemp("bits"), BITS, BINARY, all_states(BITS.shape).numpy())
    names = np.frombuffer(b"rs1\n=rs2\nrs3\nrs4\n$\\frac{$\nrs6\n", np.uint8)
    write_record(RunFolder(run.path).data("site_names"), {"text": names})
    return run


def test_scores_are_normalised(bits):
    rows = all_states(BITS.shape).numpy()
    found = bits.score(rows, threads=1)
    miss = found.log_likelihood - np.log(probabilities(BITS))
    assert np.ptp(miss) < 1e-4 and abs(miss[0]) < 4 * found.log_z_error < 0.2
    assert found.log_likelihood.mean() == pytest.approx(
        bits.evaluate(threads=1).log_likelihood, abs=1e-4
    )
    assert bits.score(rows[9], threads=1).log_likelihood.tolist() == [found.log_likelihood[9]]


def test_score_keeps_the_order_and_the_names(family, tmp_path, capsys):
    run, rows, _ = family
    data = run.path.parent / "family.a3m"
    assert (
        command(tmp_path, "score", run.path, data, "--out", "s.tsv", "--json", "--threads=1") == 0
    )
    said, (header, *lines) = json.loads(capsys.readouterr().out), table(tmp_path / "s.tsv")
    assert header == ["name", "log_likelihood"] and said["verdict"] == "unaudited"
    assert [name for name, _ in lines[:5]] == [NAMES[0], "'=1+1", '"quoted', "'-5", "é,@"]
    expected = -energies(PROTEINS, rows).numpy() - said["log_z"]
    np.testing.assert_allclose([float(value) for _, value in lines], expected, atol=1e-4)
    assert abs(said["log_z"] - Enumeration(PROTEINS).log_z) < 4 * said["log_z_error"]


def test_every_answer_of_an_unreliable_model_exits_with_3(bits, tmp_path, capsys):
    shutil.copytree(bits.path, tmp_path / "run")
    audit = {"verdict": "unreliable", "log_z": 1.0, "log_z_error": 0.1, "claimed_log_z": 0.0}
    SavedModel.load(RunFolder(tmp_path / "run")).remember(
        "audit", audit | {"reasons": [], "remedy": None}
    )
    (tmp_path / "rows.txt").write_text("0 1 1 0 0 1\n1 1 1 0 0 0\n")
    for name, *more in (
        ("score", "rows.txt", "--threads=1"),
        ("activities", "rows.txt"),
        ("mutations", "--figure=none"),
        ("contacts", "--figure=none"),
    ):
        assert command(tmp_path, name, "run", *more, "--out", f"{name}.tsv") == 3
        assert "unreliable" in capsys.readouterr().out and len(table(tmp_path / f"{name}.tsv")) > 2
    assert [line[0] for line in table(tmp_path / "score.tsv")] == ["name", "1", "2"]
    assert not list(tmp_path.glob("*.png"))


def test_mutations_are_differences_of_energy_numbered_along_the_sequence(family):
    found, row = family[0].mutations(), states(QUERY)
    assert len(found) == 34 * 19 == len(set(found["mutation"]))
    mutants = np.tile(row, (len(found), 1))
    for mutant, (name, column, _) in zip(mutants, found.tolist(), strict=True):
        assert BARE[int(name[1:-1]) - 24] == name[0] == PROTEIN.letters[row[column - 1]] != name[-1]
        mutant[column - 1] = PROTEIN.letters.index(name[-1], 1)
    expected = energies(PROTEINS, row[None]) - energies(PROTEINS, mutants)
    np.testing.assert_allclose(found["delta_log_likelihood"], expected, atol=1e-9)
    assert found["mutation"][[0, -1]].tolist() == ["M26A", "D61Y"]


@pytest.mark.parametrize(
    ("text", "aligned", "ends"),
    [
        (f">q/24-62\n{QUERY}\n", QUERY, ["M26A", "D61Y"]),
        (f">q\n..{QUERY}\n>other\n{OTHER}\n", QUERY, ["M3A", "D38Y"]),
        (f">q/62-24\n{QUERY}\n", QUERY, ["M60A", "D25Y"]),
        (f">q/24-62\n{BARE}\n>short\nMKW\n", QUERY, ["M26A", "D61Y"]),
        (f">q\nMSIQ{BARE.lower()}GG\n", QUERY, ["M7A", "D42Y"]),
        (f">as_long_as_the_model\n{BARE[2:-1]}\n", QUERY, ["M1A", "D36Y"]),
        (f">variant\n{BARE.replace('KWL', 'KAL')}\n", QUERY.replace("KWL", "KAL"), ["M3A", "D38Y"]),
        (f">q\n{OTHER.replace('-', '')}\n", OTHER, ["A1C", "H34Y"]),
        (f">q\nX{OTHER[1:]}\n", "-" + OTHER[1:], ["C2A", "H34Y"]),
    ],
    ids=range(9),
)
def test_queries_in_many_forms(family, tmp_path, text, aligned, ends):
    (tmp_path / "query").write_text(text)
    found, expected = family[0].mutations(tmp_path / "query"), family[0].mutations(states(aligned))
    assert found["mutation"][[0, -1]].tolist() == ends
    for field in ("column", "delta_log_likelihood"):
        np.testing.assert_array_equal(found[field], expected[field])


@pytest.mark.parametrize(
    ("letters", "words"),
    [
        (BARE[:20] + "W" + BARE[20:], "Align it"),
        (BARE * 2, "Align it"),
        ("MKWLEDFH", "Align it"),
        ("-" * 36, "only gaps"),
        (OTHER.replace("K", "#"), "query.*'#'"),
    ],
    ids=range(5),
)
def test_queries_that_cannot_be_placed(family, tmp_path, letters, words):
    (tmp_path / "query").write_text(f">q\n{letters}\n")
    with pytest.raises(ptt_dist.InputError, match=words):
        family[0].mutations(tmp_path / "query")


def test_contacts_match_the_formula_on_repeated_rows(family, monkeypatch):
    run, rows, repeats = family
    weights = PROTEINS.weights.double().numpy()
    active = PROTEINS.hidden_means(rows.repeat(repeats, 0)).numpy()
    couplings = np.einsum("iam,jbm,m->ijab", weights, weights, (active * (1 - active)).mean(0))
    for axis in (2, 3):
        couplings -= couplings.mean(axis, keepdims=True)
    norms = np.linalg.norm(couplings[:, :, 1:, 1:], axis=(2, 3)) * (1 - np.eye(36))
    scores = norms - np.outer(norms.sum(0), norms.sum(0)) / norms.sum() * 36 / 35
    found = run.contacts()
    assert sorted(found[["i", "j"]].tolist()) == list(combinations(range(1, 37), 2))
    np.testing.assert_allclose(found["score"], scores[found["i"] - 1, found["j"] - 1], atol=1e-6)
    assert (np.diff(found["score"]) <= 0).all()

    monkeypatch.setattr(contacts, "_BLOCK_COUPLINGS", 1)
    few = run.contacts(separation=5, top=7)
    assert few[["i", "j"]].tolist() == found[found["j"] - found["i"] >= 5][["i", "j"]][:7].tolist()
    assert len(run.contacts(separation=36)) == 0


def test_weights_count_when_the_rows_are_thinned(monkeypatch):
    monkeypatch.setattr(units, "MOMENT_ROWS", 4)
    rows = all_states(BITS.shape).numpy()
    found = units.unit_moments(BITS, BINARY, WeightedRows(rows, np.eye(64)[5] * 3 + np.eye(64)[40]))
    np.testing.assert_allclose(found[0], BITS.hidden_means(rows[[5, 5, 5, 40]]).mean(0), atol=1e-6)


def test_activities(family, tmp_path):
    run, rows, _ = family
    arrays = PROTEINS.arrays()
    inputs = one_hot(rows, PROTEIN) @ arrays["weights"].reshape(-1, 3) + arrays["hidden_bias"]
    np.testing.assert_allclose(run.activities(rows, inputs=True), inputs, atol=1e-5)
    run.activities(run.path.parent / "family.a3m", tmp_path / "a.csv.gz")
    (tmp_path / "a.csv").write_bytes(gzip.decompress((tmp_path / "a.csv.gz").read_bytes()))
    header, *lines = table(tmp_path / "a.csv", ",")
    assert header == ["name", "h1", "h2", "h3"] and lines[4][0] == "é,@"
    np.testing.assert_allclose(np.array(lines)[:, 1:].astype(float), expit(inputs), atol=1e-5)


def test_binary_answers_name_their_sites(bits, tmp_path):
    (tmp_path / "row.txt").write_text("0 1 1 0 0 1\n")
    assert command(tmp_path, "mutations", bits.path, "--sequence=row.txt", "--out=m.tsv") == 0
    header, *lines = table(tmp_path / "m.tsv")
    assert header == ["mutation", "column", "delta_log_likelihood"]
    assert [line[:2] for line in lines[:2]] == [["rs1:0>1", "1"], ["'=rs2:1>0", "2"]]
    chances = np.log(probabilities(BITS))
    expected = [chances[0b011001 ^ (32 >> site)] - chances[0b011001] for site in range(6)]
    np.testing.assert_allclose([float(line[2]) for line in lines], expected, atol=1e-5)

    assert command(tmp_path, "contacts", bits.path, "--out=c.tsv", "--figure=c.pdf") == 0
    header, *lines = table(tmp_path / "c.tsv")
    assert header == ["i", "j", "score", "site_i", "site_j"]
    assert next(line[3:] for line in lines if line[:2] == ["2", "3"]) == ["'=rs2", "rs3"]
    assert [(tmp_path / n).read_bytes()[1:4] for n in ("m.png", "c.pdf")] == [b"PNG", b"PDF"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("score RUN rows.txt --out old.tsv", "already exists"),
        ("score RUN rows.txt --out missing/new.tsv", "Cannot create"),
        ("score RUN rows.txt --out new.tsv", "3 columns"),
        ("score RUN rows.txt --out new.tsv --inserts maybe", "inserts"),
        ("activities RUN rows.txt --out new.xlsx", ".tsv or .csv"),
        ("mutations RUN --out taken.tsv", "taken.png already exists"),
        ("mutations RUN --out new.png", ".tsv or .csv"),
        ("contacts RUN --out old.tsv", "already exists"),
        ("contacts RUN --out new.tsv --figure map.gif", ".png or .pdf"),
        ("contacts RUN --out new.tsv --top 0", "--top 0"),
        ("contacts RUN --out new.tsv --top 11", "--top N"),
    ],
)
def test_refusals_precede_the_work(bits, tmp_path, monkeypatch, capsys, arguments, words):
    for work in ("score_rows", "Scan", "rank_pairs", "activity_blocks"):
        monkeypatch.delattr(run_module, work)
    monkeypatch.setattr(contacts, "MOST_PAIRS", 10)
    files = {"old.tsv": "mine", "taken.png": "mine", "rows.txt": "0 1 1\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert command(tmp_path, *(bits.path if a == "RUN" else a for a in arguments.split())) == 2
    assert words in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


@given(st.lists(st.text("=+-@\t\r\n\"', a\x1b\udc80é", min_size=1, max_size=4), max_size=5))
def test_any_name_stays_one_cell_of_text(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "names.tsv"
    write_table(path, ["name", "value"], [(name, -1.5) for name in names], force=True)
    lines = table(path)[1:]
    assert [value for _, value in lines] == ["-1.500000"] * len(names)
    assert path.read_bytes().count(b"\n") == path.read_bytes().count(b"\t") == len(names) + 1
    for name, (cell, _) in zip(names, lines, strict=True):
        assert cell.isprintable() and not cell.lstrip().startswith(tuple("=+-@"))
        assert cell in (name, f"'{name}") or not name.isprintable()
