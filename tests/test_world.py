"""The one module that communicates: NCCL's rules hold on gloo, and no wait is endless."""

import re
import signal
import threading
from functools import partial
from pathlib import Path

import pytest
import torch
from ranks import PATIENCE, Ranks, launch

import ptt_dist
from ptt_dist.errors import InputError, RankFailure
from ptt_dist.parallel.connect import connect
from ptt_dist.parallel.launcher import detect_launch
from ptt_dist.parallel.meter import Meter
from ptt_dist.parallel.stop import StopRequest, stop_on_signals
from ptt_dist.parallel.world import World


def reduce_to_root(world, tensor):
    with world.adding_up_on_root(tensor):
        pass


CALLS = {
    "broadcast": World.broadcast,
    "add_up": World.add_up,
    "adding_up_on_root": reduce_to_root,
    "send": lambda world, tensor: world.exchange([(1 - world.rank, tensor)], []),
    "receive": lambda world, tensor: world.exchange([], [(1 - world.rank, tensor)]),
}
WAITS = CALLS | {
    "combine": World.combine,
    "gather_objects": World.gather_objects,
    "on_root": lambda world, _: world.on_root(int),
}
ILLEGAL = {
    "int16": (torch.zeros(4, dtype=torch.int16), TypeError),
    "bool": (torch.zeros(4, dtype=torch.bool), TypeError),
    "strided": (torch.zeros(4)[::2], ValueError),
    "other device": (torch.zeros(4, device="meta"), ValueError),
}


def join(timeout=PATIENCE):
    return connect(detect_launch(), torch.device("cpu"), timeout, StopRequest())


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", ILLEGAL)
def test_what_nccl_refuses_is_refused_before_it_is_sent(call, kind):
    tensor, error = ILLEGAL[kind]
    with pytest.raises(error, match="NCCL"):
        CALLS[call](World(0, 2), tensor)


@pytest.mark.parametrize("peer", [0, -1, 2])
def test_a_message_needs_another_rank(peer):
    with pytest.raises(ValueError, match="no peer"):
        World(0, 2).exchange([(peer, torch.zeros(1))], [])


def test_only_the_parallel_layer_calls_torch_distributed():
    package = Path(ptt_dist.__file__).parent
    imports = re.compile(r"import torch\.distributed|from torch\.distributed|import distributed")
    users = {path.parent.name for path in package.rglob("*.py") if imports.search(path.read_text())}
    assert users == {"parallel"}


def _refuse():
    raise InputError("refused on one rank")


def _use_every_call():
    world = join()
    rank = world.rank
    shared, total, on_root = (torch.tensor([rank + 1]) for _ in range(3))
    world.broadcast(shared)
    world.add_up(total)
    reduce_to_root(world, on_root)
    assert (shared, total) == (1, 6)
    assert rank or on_root == 6
    first, second = torch.zeros(2, 1)
    after, before = (rank + 1) % 3, (rank - 1) % 3
    sends = [(after, torch.tensor([rank + offset])) for offset in (0.25, 0.5)]
    world.exchange(sends, [(before, first), (before, second)])
    assert (first, second) == (before + 0.25, before + 0.5)
    assert world.gather_objects(rank) == [0, 1, 2]
    assert world.on_root(lambda: f"from {rank}") == "from 0"
    with pytest.raises(InputError, match="on one rank"):
        world.on_all(_refuse if rank == 2 else int)
    assert world.combine(torch.ones(2, 2)).tolist() == [[3, 3], [3, 3]]
    assert not world.stopping
    if rank == 1:
        world.stop(signal.SIGTERM, None)
    world.combine()
    assert world.stopping


def test_ranks_agree_on_values_errors_and_stopping():
    launch(3, _use_every_call).expect(0)


def _wait_for_a_silent_rank(call):
    world = join(timeout=5)
    if world.rank == 0:
        threading.Event().wait()
    with pytest.raises(RankFailure, match="Rank 1 lost contact"):
        WAITS[call](world, torch.zeros(1 << 22))


def test_every_wait_times_out():
    jobs = []
    try:
        jobs.extend(Ranks(2, partial(_wait_for_a_silent_rank, call)) for call in WAITS)
        for job in jobs:
            job.wait(1).expect(None, 0)
    finally:
        for job in jobs:
            job.__exit__()


def test_signals_only_set_a_flag_and_the_handlers_come_back():
    before = signal.getsignal(signal.SIGINT)
    with stop_on_signals() as outer, stop_on_signals() as inner:
        assert inner is outer
        assert outer.reason is None
        signal.raise_signal(signal.SIGINT)
        assert outer.reason == "SIGINT"
    assert signal.getsignal(signal.SIGINT) is before


def test_the_meter_gives_time_to_the_innermost_section(monkeypatch):
    ticks = iter(range(100))
    monkeypatch.setattr("time.perf_counter", lambda: next(ticks))
    meter = Meter()
    with meter.section("swaps"), meter.section("waiting"):
        pass
    reading = meter.reading()
    monkeypatch.undo()
    assert reading["seconds"] == {"other": 2, "swaps": 2, "waiting": 1}
