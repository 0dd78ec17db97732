"""`bench`: that every figure is there, never how large it is."""

import json

import pytest
import torch
from typer.testing import CliRunner

import ptt_dist
from ptt_dist.analysis.speed import bench as benching
from ptt_dist.analysis.speed import products
from ptt_dist.analysis.speed.bench import bench
from ptt_dist.cli.main import build_app
from ptt_dist.errors import InputError
from ptt_dist.model.rbm import Shape

QUICK = ["--chains=32", "--seconds=0.001", "--threads=1"]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(benching, "BRIEF_UPDATES", 3)
    monkeypatch.setattr(benching, "ROWS", 100)


def command(*arguments):
    return CliRunner().invoke(build_app(), ["bench", *QUICK, *arguments], catch_exceptions=False)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_part_of_every_shape_is_timed(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    output = command("--shape=17x5", "--shape=9x3x4", f"--device={device}", "--json").stdout
    timings = json.loads(output)["timings"]
    for shape in ("17x5", "9x3x4"):
        assert {(t["code"], t["model"]) for t in timings if t["shape"] == shape} >= {
            ("ptt-dist", "fresh"),
            ("ptt-dist", "trained"),
            ("reference", "trained"),
            ("products, float32", None),
        }
    assert any(t["code"] == "products, kernel" for t in timings) == (device == "cpu")
    for timing in timings:
        assert all(timing[part] > 0 for part in ("sweep", "swap", "gradient", "update"))
        assert (timing["optimiser"] is None) == (timing["model"] is None)


def test_a_users_run_is_timed_and_left_alone(tmp_path):
    settings = {"method": "pcd", "hidden": 4, "updates": 2, "chains": 16, "device": "cpu"}
    ptt_dist.train("builtin:family,rows=60,columns=7", tmp_path, **settings)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    text = command(str(tmp_path), "--no-reference").stdout
    assert "7x21x4" in text
    assert "805x100" not in text
    assert "reference" not in text
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_an_inexact_int8_product_is_left_out(monkeypatch):
    exact = torch._int_mm
    monkeypatch.setattr(torch, "_int_mm", lambda left, right: exact(left, right) + 1)
    monkeypatch.setattr(products, "_int8_is_exact", products._int8_is_exact.__wrapped__)
    assert products.time_products(Shape((8,), 8), 32, "int8", torch.device("cpu"), 0.001) is None


@pytest.mark.parametrize(
    ("given", "words"),
    [
        *(({"shapes": [text]}, "is not a shape") for text in ("", "5", "0x4", "4x1x4", "4x4x4x4")),
        ({"shapes": ["9999999x90x65000"]}, "Ask for more memory"),
        ({"chains": 1}, "chains = 1 is refused"),
        ({"device": "tpu"}, "device = 'tpu' is refused"),
        ({"seconds": float("nan")}, "--seconds cannot be"),
        ({"run": "no such run"}, "not a run folder"),
    ],
)
def test_bad_input_is_refused(given, words):
    with pytest.raises(InputError, match=words):
        bench(**given)
