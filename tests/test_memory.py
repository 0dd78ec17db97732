"""The memory model, the limits that it is held against, and the refusal's advice."""

import re
from dataclasses import replace

import pytest
import torch

import ptt_dist
from ptt_dist.errors import InputError
from ptt_dist.model.rbm import Shape
from ptt_dist.parallel.launcher import Launch
from ptt_dist.parallel.layout import Layout
from ptt_dist.training import memory
from ptt_dist.training.memory import MB, Limit, footprint, host_limit, node_bytes, require_memory
from ptt_dist.training.settings import Settings

ALONE, CPU = Layout(1, 1), torch.device("cpu")


def require(sites, limit, rows=1000, ranks=1, device=CPU, **settings):
    chosen = Settings(**settings)
    shape, launch = Shape((sites, 21), chosen.hidden), Launch(size=ranks, local_size=ranks)
    room = Limit(limit * MB, "free in this test")
    require_memory(shape, rows, chosen, Layout(1, ranks), launch, device, room)


def refusal(*arguments, **settings):
    with pytest.raises(InputError, match="Ask for more memory, or") as refused:
        require(*arguments, **settings)
    return str(refused.value)


@pytest.mark.parametrize(
    ("name", "sites", "settings"),
    [
        ("hidden", 500, {"hidden": 20_000}),
        ("chains", 10, {"hidden": 2000, "chains": 100_000}),
        ("batch", 10, {"hidden": 20_000, "chains": 16, "batch": 130_000}),
    ],
)
def test_the_advised_value_is_the_largest_that_fits(name, sites, settings, caplog):
    advised = int(re.search(rf"--{name} to (\d+)", refusal(sites, 2000, **settings))[1])
    require(sites, 2000, **settings | {name: advised})
    assert not caplog.records
    shape = Shape((sites, 21), advised + 1 if name == "hidden" else settings["hidden"])
    beyond = Settings(**settings | {name: advised + 1})
    assert node_bytes(shape, 1000, beyond, ALONE, False, 1) > 2000 * MB


def test_ranks_are_advised_only_where_they_help():
    assert "spread the chains" in refusal(10, 2000, hidden=2000, chains=100_000)
    assert "spread the chains" not in refusal(500, 2000, hidden=20_000)
    assert "fewer ranks on each node" in refusal(10, 1000, ranks=8)
    assert "fewer rows" in refusal(500, 1000, rows=10_000_000)


def test_a_near_miss_only_warns(monkeypatch):
    warnings = []
    monkeypatch.setattr(memory.log, "warning", lambda _, text: warnings.append(text))
    needed = footprint(Shape((500, 21), 1000), 1000, Settings(hidden=1000), ALONE, False).host
    require(500, int(0.9 * needed / MB), hidden=1000)
    assert len(warnings) == 1
    assert "--hidden" in warnings[0]


def test_a_gpu_has_a_limit_of_its_own(monkeypatch):
    monkeypatch.setattr(memory, "device_limit", lambda _: Limit(2000 * MB, "free on cuda:0"))
    gpu = torch.device("cuda", 0)
    require(500, 100_000, device=gpu)
    assert "GPU memory" in refusal(500, 100_000, device=gpu, hidden=10_000)


def test_a_nodes_ranks_share_the_rows_and_split_the_chains():
    shape, settings = Shape((500, 21), 100), Settings(chains=50_000)
    one, four = (footprint(shape, 10**6, settings, Layout(1, n), False) for n in (1, 4))
    assert four.chains < one.chains
    assert one.host < 3e9
    apart = 4 * replace(four, preparing=0).host
    assert node_bytes(shape, 10**6, settings, Layout(1, 4), False, 4) <= apart - 3 * four.rows


@pytest.mark.parametrize(
    ("listing", "files"),
    [
        ("0::/job/step\n", {"job/step/memory.max": "max\n", "job/memory.max": "1048576\n"}),
        ("0::/\n", {"memory.max": "1048576\n"}),
        ("3:cpu:/\n2:memory:/job\n", {"memory/job/memory.limit_in_bytes": "1048576\n"}),
    ],
)
def test_control_groups(tmp_path, listing, files):
    every = {"proc/self/cgroup": listing} | {f"sys/fs/cgroup/{k}": v for k, v in files.items()}
    for name, text in every.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert host_limit(1, {}, tmp_path) == Limit(MB, "allowed by the control group")


@pytest.mark.parametrize(
    "granted",
    [
        {"SLURM_MEM_PER_NODE": "12"},
        {"SLURM_MEM_PER_CPU": "3", "SLURM_CPUS_ON_NODE": "4"},
        {"SLURM_MEM_PER_GPU": "6", "SLURM_GPUS_ON_NODE": "2"},
    ],
)
def test_slurm(tmp_path, granted):
    assert host_limit(1, granted, tmp_path).bytes == 12 * MB


def test_slurms_zero_means_the_whole_node(tmp_path):
    assert "Slurm" not in host_limit(1, {"SLURM_MEM_PER_NODE": "0"}, tmp_path).source


def test_train_refuses_before_it_touches_the_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "host_limit", lambda _: Limit(1000 * MB, "free in this test"))
    with pytest.raises(InputError, match="lower --hidden to"):
        ptt_dist.train("builtin:family,rows=50", tmp_path / "run", hidden=20_000, device="cpu")
    assert not (tmp_path / "run").exists()
