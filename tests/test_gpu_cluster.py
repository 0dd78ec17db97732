"""Checks a node's GPUs: run `pytest -m gpu` in a job that holds all of them."""

import json

import cluster
import pytest
import torch
from cluster import CHECKOUT, DATA, PTT_DIST, assert_same_model

import ptt_dist

GPUS = torch.cuda.device_count()
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not GPUS, reason="needs a CUDA device")]
# Large steps freeze several rungs, so that reservoirs are built and drawn from.
SETTINGS = {"hidden": 8, "updates": 300, "chains": 500, "batch": 256, "lr": 0.2, "shrink": 0}
DEVICE = "cuda"


def train(start, out, *more):
    flags = cluster.flags({**SETTINGS, "reservoir": 8192, "device": DEVICE})
    job = cluster.Process([*start, DATA, "--out", out, *flags, *more], cluster.plain_environment())
    try:
        assert f"kernels on {DEVICE}" in job.expect(0)
    finally:
        job.end()
    return out


@pytest.fixture(scope="module")
def on_one_gpu(tmp_path_factory):
    return train([*PTT_DIST, "train"], tmp_path_factory.mktemp("gpu") / "run")


def test_one_gpu_finds_the_exact_log_z(on_one_gpu):
    result = ptt_dist.Run(on_one_gpu).evaluate()
    assert result.rungs > 3
    assert abs(result.log_z - result.exact_log_z) < min(0.5, 4 * result.log_z_error + 0.01)


@pytest.mark.parametrize(
    ("layout", "ranks"),
    [("1x2", 2), ("2x1", 2), ("1x1+1", 2), ("2x1+1", 3), ("2x2", 4), ("1x8", 8)],
)
def test_nccl_gives_the_model_of_one_gpu(on_one_gpu, tmp_path, layout, ranks):
    if ranks > GPUS:
        pytest.skip(f"needs {ranks} GPUs")
    run = train([CHECKOUT / "launch" / "torchrun.sh", ranks], tmp_path / "run", "--layout", layout)
    assert json.loads((run / "work.json").read_text())["layout"] == layout
    assert_same_model(run, on_one_gpu)
