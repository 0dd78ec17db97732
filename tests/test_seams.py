"""Where readers, weights and answers meet: a file must mean the same to every command."""

import json
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from commands import command
from reading import hdf5, load, spelled, vcf
from tiny import random_model

import ptt_dist
from ptt_dist.data.alphabet import BINARY, PROTEIN
from ptt_dist.data.options import ReadOptions
from ptt_dist.data.read import load_table
from ptt_dist.model.rbm import Shape

QUICK = {"audit": "off", "threads": 1}
RECORDS = ["0|1 1|1 0|0", "0|1 .|. 1|0", "1|1 0|1 0|0", "0|0 0|1 1|0", "1|0 0|0 1|1"]
SITES = [f"7:{position}:A:C" for position in (100, 300, 400, 500)]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """A folder with a run that was imported with a VCF, less its one site with a missing call."""
    folder = tmp_path_factory.mktemp("seams")
    (folder / "cohort.vcf").write_bytes(vcf(*RECORDS))
    (folder / "holes.vcf").write_bytes(vcf(".|. 1|1 0|0", *RECORDS[1:]))
    np.savez(folder / "model.npz", **random_model(Shape((4,), 2), 0, 0.2).arrays(), alphabet="01")
    ptt_dist.import_model(
        folder / "model.npz", folder / "cohort.vcf", folder / "run", missing="drop", **QUICK
    )
    return folder


def test_python_gets_the_names_of_rows_and_sites(cohort):
    run = ptt_dist.Run(cohort / "run")
    assert run.site_names == SITES
    assert run.score(cohort / "cohort.vcf", threads=1).names[:3] == ["s1_A", "s1_B", "s2_A"]
    assert run.score(np.ones(4), threads=1).names is None


def test_evaluate_takes_the_flag_that_its_refusal_names(cohort, capsys):
    arguments = "evaluate", "run", "--test=holes.vcf", "--threads=1", "--json"
    assert command(cohort, *arguments) == 2
    assert "give --missing zero" in capsys.readouterr().err
    assert command(cohort, *arguments, "--missing=zero") == 0
    said = capsys.readouterr()
    assert json.loads(said.out)["rows"] == 6
    assert "read as 0: 1" in said.err and "the run lacks left out: 1" in said.err


@pytest.mark.parametrize("option", [{"first_rows": 1}, {"ragged": "drop"}, {"alphabet": "dna"}])
def test_options_that_cannot_apply_are_refused(cohort, option):
    run = ptt_dist.Run(cohort / "run")
    for ask in (run.score, run.activities, run.mutations, run.evaluate):
        with pytest.raises(ptt_dist.InputError, match=next(iter(option))):
            ask(cohort / "cohort.vcf", **option)


def test_no_answer_replaces_its_own_input(cohort):
    run, path = ptt_dist.Run(cohort / "run"), cohort / "cohort.vcf"
    for ask in (run.score, run.activities, run.mutations):
        with pytest.raises(ptt_dist.InputError, match="the file to be read"):
            ask(path, cohort / "run" / ".." / path.name, force=True)
    assert path.read_bytes() == vcf(*RECORDS)


def test_a_table_of_samples_names_its_sites(cohort, tmp_path):
    run, plain = ptt_dist.Run(cohort / "run"), {"method": "gibbs-data", "sweeps": 1, "threads": 1}
    assert run.sample(5, tmp_path / "s.csv", **plain).rows is None
    table = load_table(tmp_path / "s.csv")
    assert (list(table.site_names), table.names[4]) == (SITES, "sample_5")
    np.testing.assert_array_equal(table.rows, run.sample(5, **plain).rows)
    with pytest.raises(ptt_dist.InputError, match="already exists"):
        run.sample(5, tmp_path / "s.csv", **plain)
    run.sample(5, tmp_path / "s.zarr", **plain)
    assert zarr.open_array(tmp_path / "s.zarr").attrs["site_names"] == SITES


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (b"0 NA 1 1\n1 0 0 1\n", {}),
        (b"70,0,NA,1,1\n93,1,0,0,1\n", {"id_columns": 1}),
        (b"who,a,b,c,d\n70,0,NA,1,1\n93,1,0,0,1\n", {"id_columns": 1}),
    ],
)
def test_a_table_that_lost_a_site_can_be_scored(text, options):
    trained = load(text, missing="drop", **options)
    run = {"run": (BINARY, 3), "site_names": trained.site_names, "missing": "drop", **options}
    for content in (text, text.replace(b"NA", b"1"), b"0 1 1\n1 0 1\n"):
        assert spelled(load(content, **run)) == spelled(trained) == ["011", "101"]
    with pytest.raises(ptt_dist.InputError, match="columns, but 3 are expected"):
        load(b"0 1 1 0 1 1 0\n", **run)


def test_what_a_model_was_trained_on_is_read_as_train_reads_it(tmp_path):
    (tmp_path / "family").write_text(">a\nMKWLe\n>b\nMK\n>c\nMRWLe\n>d\nMRWIe\n")
    options = ReadOptions(ragged="drop", first_rows=2)
    for row in ("MRWL", "MRWLE"):  # Whether lower case marks inserts follows from the model.
        table = load_table(tmp_path / "family", PROTEIN, len(row), options, trained_on=True)
        assert spelled(table) == [row.replace("R", "K"), row]


def test_an_rbms_data_set_brings_its_own_weights(cohort, tmp_path):
    rows, weights = np.eye(4), [0.5, 0.25, 1, 1]
    (tmp_path / "data.h5").write_bytes(hdf5(samples=rows, weights=weights))
    assert "--weights" in ptt_dist.inspect(tmp_path / "data.h5").notes[0]
    ptt_dist.Run(cohort / "run").export(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as archive:
        archive["dataset_args/use_weights"][()] = True
    files = tmp_path / "model.h5", tmp_path / "data.h5"
    result = ptt_dist.import_model(*files, tmp_path / "run", **QUICK).evaluate(threads=1)
    assert (result.weights, result.effective_rows) == ("given", sum(weights))

    for arrays, words in (({}, "no array 'weights'"), ({"weights": rows}, "shape")):
        (tmp_path / "bad.h5").write_bytes(hdf5(samples=rows, **arrays))
        with pytest.raises(ptt_dist.InputError, match=words):
            ptt_dist.import_model(*files, tmp_path / "other", weights=tmp_path / "bad.h5", **QUICK)


@pytest.mark.parametrize("data", ["mine.hapt.zip", "mine.npz:train"])
def test_the_quickstart_takes_what_train_takes(tmp_path, data):
    shutil.copytree(Path(__file__).parents[1] / "launch", tmp_path / "launch")
    (program := tmp_path / ".venv" / "bin" / "ptt-dist").parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\necho "$@"\nexit 75\n')
    program.chmod(0o755)
    (tmp_path / data.split(":")[0]).touch()
    said = subprocess.run(
        ["launch/quickstart.sh", data], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert said.stdout == f"train {data} --out runs/mine\n"
