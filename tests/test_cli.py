"""The commands, as a user types them."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from commands import captured

from ptt_dist.model.exact import Enumeration
from ptt_dist.model.rbm import Rbm
from ptt_dist.training.settings import Resources, Settings, gather_settings

PROGRAM = [sys.executable, "-m", "ptt_dist"]
SMALL = ["--hidden", "4", "--updates", "50", "--chains", "64", "--threads", "1"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    rows = np.random.default_rng(0).choice(list("ACGU-N"), (60, 12))
    (folder / "rna.fasta").write_text(
        "".join(f">[b]{i}\n{''.join(r)}\n" for i, r in enumerate(rows))
    )
    (folder / "settings.toml").write_text("hidden = 9\nstep-cap = 0.1\nreservoir = 2048\n")
    flags = "--config", "settings.toml", "--set", "decay=0.5", "--json", *SMALL
    line = [*PROGRAM, "train", "rna.fasta", "--out", "run", *flags]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder, done


def test_train_keeps_results_and_progress_apart(trained):
    folder, done = trained
    assert json.loads(done.stdout)["updates"] == 50
    assert re.search(r"update 50/50 .*left.*rungs \d+  acceptance .*likelihood .* ± ", done.stderr)
    assert "gap" in done.stderr and "Layout 1x1" in done.stderr and "\x1b" not in done.stderr
    settings = json.loads((folder / "run" / "run.json").read_text())["settings"]
    assert [settings[key] for key in ("hidden", "step_cap", "decay", "l2")] == [4, 0.1, 0.5, 0.001]


def test_evaluate_and_export_agree(trained):
    folder, _ = trained
    result = json.loads(captured(folder, "evaluate", "run", "--test", "rna.fasta", "--json").stdout)
    assert {"updates", "log_z", "log_z_error", "log_likelihood", "rungs", "verdict"} <= set(result)
    assert result["rows"] == 60 and result["log_z"] != result["exact_log_z"]
    assert captured(folder, "export", "run", "model.npz").returncode == 0
    arrays = np.load(folder / "model.npz", allow_pickle=False)
    assert str(arrays["alphabet"]) == "-ACGU" and arrays["weights"].shape == (12, 5, 4)
    assert Enumeration(Rbm.from_arrays(arrays)).log_z == pytest.approx(result["exact_log_z"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train rna.fasta --out new --set hiden=3", ["hiden", "'hidden'"]),
        ("train rna.fasta --out new --set hidden", ["KEY=VALUE"]),
        ("train rna.fasta --out new --hidden 0", ["hidden", "1"]),
        ("train rna.fasta --out new --lr nan", ["lr", "finite"]),
        ("train rna.fasta --out new --time-limit 1:30", ["HH:MM:SS"]),
        ("train rna.fasta --out new --config rna.fasta", ["rna.fasta", "TOML", "line 1"]),
        ("train rna.fasta --out new --hiden 3", ["--hidden"]),
        ("train lost.fasta --out new", ["lost.fasta"]),
        ("train rna.fasta --out new --test builtin:family", ["protein", "RNA"]),
        ("evaluate new", ["new", "not a run"]),
        ("export run rna.fasta", [".npz"]),
        ("export run taken.npz", ["exists", "--force"]),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(arguments, words, trained):
    folder, _ = trained
    (folder / "taken.npz").write_text("mine")
    done = captured(folder, *arguments.split())
    assert (done.returncode, done.stdout) == (2, "") and "Traceback" not in done.stderr
    assert all(word in done.stderr for word in words), done.stderr
    assert not (folder / "new").exists() and (folder / "taken.npz").read_text() == "mine"


@pytest.mark.parametrize("command", [[], ["train"]])
def test_help_does_not_load_torch(command):
    program = [sys.executable, "-X", "importtime", "-m", "ptt_dist", *command, "--help"]
    done = subprocess.run(program, capture_output=True, text=True, check=True)
    assert "Usage" in done.stdout and not re.search(r"\| +(torch|numba|numpy)$", done.stderr, re.M)


def test_a_terminal_gets_a_bar(tmp_path):
    ours, theirs = pty.openpty()
    arguments = [*PROGRAM, "train", "builtin:family,rows=99,columns=9", "--out", "run", *SMALL]
    arguments += "--set", "reservoir=2048", "--audit", "off"
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        screen = b""
        with suppress(OSError):  # How Linux reports that the other end has closed.
            while data := os.read(ours, 4096):
                screen += data
    os.close(ours)
    assert all(part in screen.decode() for part in ("━", "50/50", "rungs", "acceptance", "±"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_as_windows_saves_them(encoding, tmp_path):
    (tmp_path / "s.toml").write_bytes("hidden = 7\r\ntime_limit = 01:02:03\r\n".encode(encoding))
    settings, resources = gather_settings(tmp_path / "s.toml", {})
    assert (settings.hidden, resources.time_limit) == (7, 3723)


def test_the_python_manual_runs(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[1] / "docs" / "python.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", manual, re.S)[1])
    assert "consistent" in capsys.readouterr().out and (tmp_path / "demo.npz").exists()


def test_the_manual_lists_every_setting_with_its_default():
    manual = (Path(__file__).parents[1] / "docs" / "settings.md").read_text()
    listed = dict(re.findall(r"^\| `(\w+)` \| *(.*?) *\|", manual, re.M))
    fields = Settings.model_fields | Resources.model_fields
    assert listed == {
        k: "" if f.default is None else json.dumps(f.default) for k, f in fields.items()
    }
