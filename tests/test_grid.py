"""Grid files, and the commands that serve a job array."""

import json

import pytest
from cluster import CHECKOUT
from commands import captured

from ptt_dist.analysis.grid import read_grid
from ptt_dist.errors import InputError
from ptt_dist.training.settings import gather_settings

AXES = "hidden = [4, 8]\nseeds = [0, 1]\n"
BUILTIN = 'families = ["builtin:family"]\n'


@pytest.fixture
def write(tmp_path):
    def written(text):
        (tmp_path / "grid.toml").write_text(text)
        return tmp_path / "grid.toml"

    return written


def command(*arguments):
    return captured(CHECKOUT, *arguments)


def test_tasks_are_the_product_with_shared_settings(write, tmp_path):
    family = '{ data = "a.fa", test = "t.fa", name = "kinase" }'
    tasks = read_grid(write(f"families = [{family}]\n{AXES}[settings]\nlive-rungs = 3"))
    assert [task.name for task in tasks] == [f"kinase-h{h}-s{s}" for h in (4, 8) for s in (0, 1)]
    assert tasks[2].settings == {"live_rungs": 3, "hidden": 8, "seed": 0}
    assert (tasks[2].data, tasks[2].test) == (str(tmp_path / "a.fa"), str(tmp_path / "t.fa"))


def test_names_are_plain_distinct_and_stable(write, tmp_path):
    files = ["a/x.fa", "b/x.fa", "a/x.fa.gz", 'it\'s $(rm) "a" b.fa', "../-.fa", "/abs/x.fa"]
    tasks = read_grid(write(f"families = {json.dumps(files)}\n{AXES}"))
    names = {task.name for task in tasks}
    assert len(names) == 24
    assert all(name.replace("-", "_").isidentifier() for name in names)
    assert [task.data for task in tasks[::4]] == [str(tmp_path / file) for file in files]
    assert {task.name for task in read_grid(write(f'families = ["b/x.fa"]\n{AXES}'))} < names


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("families = [", "not valid TOML"),
        (AXES, "families is missing"),
        (f"families = [3]\n{AXES}", "3 is not a family"),
        (f'families = [{{ data = "a", tset = "b" }}]\n{AXES}', "is not a family"),
        (f'families = [{{ data = "a", name = "../up" }}]\n{AXES}', "does not suit a folder"),
        (f'families = ["a", "a"]\n{AXES}', "would share the folder"),
        (f"{BUILTIN}hidden = 4\nseeds = [0]", "hidden is missing, empty or no list"),
        (f"{BUILTIN}hidden = [0]\nseeds = [0]", "hidden = 0 is refused"),
        (f"{BUILTIN}{AXES}updates = 5", "goes under"),
        (f"{BUILTIN}{AXES}settings = 5", "not a table"),
        (f"{BUILTIN}{AXES}settings.updtes = 5", "Did you mean 'updates'"),
        (f"{BUILTIN}{AXES}settings.lr = -1", "lr = -1 is refused"),
        (f"{BUILTIN}{AXES}settings.seed = 5", "which the grid varies"),
    ],
)
def test_bad_grids_are_refused(write, text, words):
    with pytest.raises(InputError, match=words) as refusal:
        read_grid(write(text))
    assert "grid.toml" in str(refusal.value)


def test_the_shipped_grid_fits_the_shipped_array():
    indices = command("grid", CHECKOUT / "configs" / "grid.toml", "--range").stdout
    assert f"#SBATCH --array={indices}" in (CHECKOUT / "slurm" / "array.sbatch").read_text()


def test_the_example_settings_are_accepted():
    settings, resources = gather_settings(CHECKOUT / "configs" / "example.toml", {})
    assert "hidden" in settings.model_fields_set
    assert "timeout" in resources.model_fields_set


def test_a_missing_file_is_found_before_submitting(write):
    result = command("grid", write(f'families = ["gone.fa"]\n{AXES}'), "--range")
    assert (result.returncode, result.stdout) == (2, "")
    assert "gone.fa" in result.stderr


def test_a_task_beyond_the_grid_does_nothing(write, tmp_path):
    result = command("train-task", write(BUILTIN + AXES), "--task=4", "--out", tmp_path / "study")
    assert result.returncode == 0
    assert "has tasks 0-3" in result.stderr
    assert not (tmp_path / "study").exists()


def test_an_array_that_is_too_short_is_warned_of(write, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_TASK_MAX", "1")
    arguments = write(BUILTIN + AXES), "--task=0", "--out", tmp_path, "--lr=0"
    result = command("train-task", *arguments)
    assert "needs --array=0-3" in result.stderr


def test_a_flag_cannot_replace_an_axis(write, tmp_path):
    result = command("train-task", write(BUILTIN + AXES), "--task=0", "--out", tmp_path, "--seed=3")
    assert result.returncode == 2
    assert "which the grid varies" in result.stderr
