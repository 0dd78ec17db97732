"""Archives of rbms, in both directions."""

import json
import typing
import warnings

import h5py
import numpy as np
import pytest
import torch
from commands import command
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from tiny import all_states, probabilities, random_model

import ptt_dist
from ptt_dist.analysis.exchange import read_model
from ptt_dist.data.options import ReadOptions
from ptt_dist.data.read import load_table
from ptt_dist.model.exact import Enumeration, energies
from ptt_dist.model.rbm import Shape

BITS, BASES = random_model(Shape((5,), 3), 0, 0.3), random_model(Shape((4, 5), 3), 1, 0.3)
QUICK = {"audit": "off", "threads": 1}


def archive(path, kind, model, **entries):
    """`model` is the last update by number, though not by name. None removes an entry."""
    content = {"model_type": kind, "dataset_args/alphabet": "protein"}
    for name, array in zip(
        ("weight_matrix", "vbias", "hbias"), model.arrays().values(), strict=True
    ):
        content |= {f"update_600/params/{name}": array, f"update_96/params/{name}": array * 0}
    with h5py.File(path, "w") as file:
        for name, value in (content | entries).items():
            if value is not None:
                file[name] = value
    return path


@pytest.fixture(scope="module", params=["binary", "rna"])
def exported(request, tmp_path_factory):
    """A run imported from an archive that used weights, its model, and its own archive."""
    folder = tmp_path_factory.mktemp("archives")
    kind, model = ("BBRBM", BITS) if request.param == "binary" else ("PBRBM", BASES)
    entries = {"dataset_args/alphabet": "rna", "dataset_args/use_weights": True}
    archive(folder / "theirs.h5", kind, model, **entries)
    np.save(folder / "rows.npy", Enumeration(model).sample(100, 0))
    flags = "--data=rows.npy", "--out=run", "--audit=off", "--threads=1"
    assert command(folder, "import", "theirs.h5", *flags) == 0
    assert command(folder, "export", "run", "ours.h5") == 0
    return ptt_dist.Run(folder / "run"), model, folder / "ours.h5"


def test_there_and_back(exported):
    run, model, path = exported
    back, result = read_model(path, ReadOptions()), run.evaluate(threads=1)
    assert torch.equal(back.model.values, model.values) and back.alphabet.letters == run.alphabet
    assert back.log_z == result.log_z
    assert back.weights == result.weights == ("none" if model is BITS else "auto")
    with pytest.raises(ptt_dist.InputError, match="already exists"):
        run.export(path)


def test_rbms_loads_what_we_export(exported, monkeypatch):
    _, model, path = exported
    # rbms is written for Python 3.12.
    monkeypatch.setattr(typing, "override", lambda method: method, raising=False)
    with warnings.catch_warnings(action="ignore"):
        io, utils = pytest.importorskip("rbms.io"), pytest.importorskip("rbms.utils")
    (update,) = utils.get_flagged_updates(path, "checkpoint")
    whole, chains, _ = io.load_model(path, update, "cpu", torch.float64, restore=True)
    for theirs in (whole, io.load_params(path, update, "cpu", torch.float64)):
        found = theirs.compute_energy_visibles(chains["visible"])
        torch.testing.assert_close(found, energies(model, chains["visible"].byte()))


@pytest.mark.parametrize("name", ["rbms_binary.h5", "rbms_potts.h5"])
def test_real_archives(shared_data, name):
    folder = shared_data / "rbms"
    expected = json.loads((folder / "expected.json").read_text())[name]
    file = read_model(folder / name, ReadOptions())
    exact, rows = Enumeration(file.model), load_table(folder / expected["data"], file.alphabet).rows
    assert (file.alphabet.letters, file.weights) == (expected["alphabet"], "none")
    assert exact.log_z == pytest.approx(expected["log_z"], abs=1e-6)
    assert exact.log_likelihood(rows) == pytest.approx(expected["mean_log_likelihood"], abs=1e-6)


def test_spins_keep_their_distribution_and_their_claim(tmp_path):
    weights, visible, hidden = (array.astype(float) for array in BITS.arrays().values())
    rows = all_states(BITS.shape).numpy()
    spins = 2.0 * rows - 1
    log_weights = spins @ visible + np.log(2 * np.cosh(spins @ weights + hidden)).sum(1)
    log_z = logsumexp(log_weights)
    path = archive(tmp_path / "m.h5", "IIRBM", BITS, **{"update_600/log_z": log_z})
    file = read_model(path, ReadOptions())
    np.testing.assert_allclose(np.log(probabilities(file.model)), log_weights - log_z, atol=1e-5)
    found = ptt_dist.audit(path, Enumeration(file.model).sample(200, 0), effort=0.02, threads=1)
    assert found.claimed_log_z == pytest.approx(Enumeration(file.model).log_z, abs=1e-5)
    assert found.verdict == "consistent"


def test_fewer_states_than_letters(tmp_path):
    model = random_model(Shape((4, 20), 3), 0, 0.3)
    rows = Enumeration(model).sample(200, 0)
    run = ptt_dist.import_model(
        archive(tmp_path / "m.h5", "PBRBM", model), rows, tmp_path / "run", **QUICK
    )
    result = run.evaluate(threads=1)
    assert run.alphabet.endswith("WY") and result.weights == "none"
    assert result.exact_log_likelihood == pytest.approx(
        Enumeration(model).log_likelihood(rows), abs=1e-3
    )
    assert abs(result.log_z - Enumeration(model).log_z) < 4 * result.log_z_error


def test_the_alphabet_can_be_given(tmp_path):
    path = archive(tmp_path / "m.h5", "PBRBM", BASES)
    assert read_model(path, ReadOptions(alphabet="vwxyz")).alphabet.letters == "vwxyz"
    with pytest.raises(ptt_dist.InputError, match=r"5 states, but .* has 3"):
        read_model(path, ReadOptions(alphabet="abc"))
    pairs = random_model(Shape((4, 2), 3), 0)
    file = read_model(archive(path, "PBRBM", pairs), ReadOptions(alphabet="binary"))
    np.testing.assert_allclose(probabilities(file.model), probabilities(pairs), atol=1e-6)
    assert Enumeration(file.model).log_z + file.log_z_shift == pytest.approx(
        Enumeration(pairs).log_z
    )


@pytest.mark.parametrize(
    ("kind", "entries", "words"),
    [
        ("BGRBM", {}, "BGRBM.*Gaussian"),
        ("IGRBM", {}, "IGRBM.*Gaussian"),
        ("PBM", {}, "PBM.*no hidden layer"),
        ("DBM", {}, "DBM.*unknown"),
        (None, {"samples": np.eye(5)}, "data, not a model"),
        ("PBRBM", {}, "do not fit"),
        ("BBRBM", {"update_600/params/vbias": None}, "update_600/params/vbias"),
        ("BBRBM", {"update_600/params/hbias": np.full(3, np.inf)}, "finite"),
        ("BBRBM", {"update_600/params/hbias": h5py.ExternalLink("other.h5", "b")}, "is a link"),
    ],
    ids=range(9),
)
def test_refusals_name_their_cause(tmp_path, kind, entries, words):
    path = archive(tmp_path / "m.h5", kind, BITS, **entries)
    with pytest.raises(ptt_dist.InputError, match=words):
        ptt_dist.import_model(path, np.eye(5), tmp_path / "run", **QUICK)
    assert not (tmp_path / "run").exists()


@given(st.floats(0, 0.99))
def test_a_truncated_archive_is_refused(tmp_path_factory, share):
    path = archive(tmp_path_factory.getbasetemp() / "cut.h5", "BBRBM", BITS)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ptt_dist.InputError, match=r"Cannot read a model from .*cut\.h5"):
        read_model(path, ReadOptions())
