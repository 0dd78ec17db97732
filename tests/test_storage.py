"""Records, atomic writes, reservoir files and the lock, each on its own."""

import errno
import json
import os
import time
from contextlib import suppress

import numpy as np
import pytest
from faults import SHARD_DAMAGE, flip_bit, shard_file

from ptt_dist.errors import DamagedRun, InputError, PttError
from ptt_dist.storage import lock, reservoirs
from ptt_dist.storage.files import new_file, publishing, replace_json
from ptt_dist.storage.folder import RunFolder
from ptt_dist.storage.records import read_record, write_record
from ptt_dist.storage.reservoirs import CHUNK_ROWS, SHARD_ROWS, DamagedReservoir, ReservoirReader
from ptt_dist.storage.rows import map_rows, write_rows

RECORD = {
    "numbers": {"update": 123, "log_z": -0.1 - 0.2, "none": None, "name": "é"},
    "arrays": [np.arange(6, dtype=np.float32).reshape(2, 3), {"zeros": np.zeros(3, np.int64)}],
}


def no_space(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_record_comes_back_exactly(tmp_path):
    write_record(tmp_path / "record", RECORD)
    np.testing.assert_equal(read_record(tmp_path / "record"), RECORD)
    assert read_record(tmp_path / "record")["arrays"][0].dtype == np.float32
    assert read_record(tmp_path / "record", "numbers") == {"numbers": RECORD["numbers"]}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["zarr.json", "arrays.0/zarr.json", "arrays.0/c/0/0"])
def test_no_flipped_bit_changes_what_is_read(tmp_path, name):
    write_record(tmp_path / "record", RECORD)
    path = tmp_path / "record" / name
    for position in np.flatnonzero(np.frombuffer(path.read_bytes(), np.uint8) != ord(" ")):
        flip_bit(path, position)
        with suppress(DamagedRun):
            np.testing.assert_equal(read_record(tmp_path / "record"), RECORD)
        flip_bit(path, position)


def test_a_folder_appears_whole_or_not_at_all(tmp_path):
    with pytest.raises(PttError, match="Free some space"), publishing(tmp_path / "new") as draft:
        draft.mkdir()
        (draft / "half").touch()
        no_space()
    assert list(tmp_path.iterdir()) == []


def test_a_disk_that_fills_at_the_flush_keeps_the_old_file(tmp_path, monkeypatch):
    replace_json(tmp_path / "file.json", 1)
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(PttError, match="No space left"):
        replace_json(tmp_path / "file.json", 2)
    assert [json.loads(path.read_text()) for path in tmp_path.iterdir()] == [1]


def test_an_output_file_is_replaced_only_on_request_and_only_whole(tmp_path):
    path = tmp_path / "model.npz"
    path.write_bytes(b"old")
    with pytest.raises(InputError, match="--force"), new_file(path):
        pass
    with pytest.raises(PttError, match="Cannot write"), new_file(path, overwrite=True) as stream:
        stream.write(b"half")
        no_space()
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"old"]


def test_chosen_rows_are_mapped_back(tmp_path):
    rows = np.arange(40, dtype=np.uint8).reshape(10, 4)
    write_rows(tmp_path / "rows", rows, np.array([0, 7, 9]))
    assert np.array_equal(map_rows(tmp_path / "rows"), rows[[0, 7, 9]])


def test_metrics_are_cut_to_whole_lines(tmp_path):
    folder, path = RunFolder(tmp_path), tmp_path / "metrics.jsonl"
    path.write_text('{"a": 1}\n{"a": 2}\n{"a"')
    assert folder.metrics() == [{"a": 1}, {"a": 2}]
    folder.cut_metrics(1000)
    assert path.read_text() == '{"a": 1}\n{"a": 2}\n'
    folder.cut_metrics(9)
    assert folder.metrics() == [{"a": 1}]


@pytest.fixture
def stored(tmp_path):
    rows = np.random.default_rng(0).integers(0, 21, (2 * SHARD_ROWS, 9), dtype=np.uint8)
    rows[:CHUNK_ROWS] = 0
    path = tmp_path / "reservoir"
    reservoirs.create_draft(path, *rows.shape)
    sums = [reservoirs.write_shard(path, n, part) for n, part in enumerate(np.split(rows, 2))]
    assert not path.exists()
    reservoirs.publish(path, sums[0] + sums[1])
    return path, rows


def test_a_reservoir_is_read_back_in_chunks(stored):
    reader = ReservoirReader(stored[0])
    assert np.array_equal(np.concatenate([reader.read(n) for n in range(reader.chunks)]), stored[1])


@pytest.mark.parametrize("kind", SHARD_DAMAGE)
def test_a_damaged_shard_is_never_read_as_rows(stored, kind):
    SHARD_DAMAGE[kind](shard_file(stored[0], 0))
    reader = ReservoirReader(stored[0])
    reader.request(range(reader.chunks))
    assert np.array_equal(reader.requested(7), stored[1][-CHUNK_ROWS:])
    with pytest.raises(DamagedReservoir, match="Shard 0"):
        for chunk in range(4):
            assert np.array_equal(reader.requested(chunk), np.split(stored[1], 8)[chunk])


@pytest.fixture(params=["flock", "flock within a node", "no flock"])
def elsewhere(request, monkeypatch):
    """Call it to make later jobs those of another node, on each kind of file system."""
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.02)
    monkeypatch.setattr(lock, "WATCH_SECONDS", 0.2)

    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def move():
        monkeypatch.setattr("socket.gethostname", lambda: "another-node")
        if request.param == "flock within a node":
            monkeypatch.setattr("fcntl.flock", lambda *_: None)

    if request.param == "no flock":
        monkeypatch.setattr("fcntl.flock", unsupported)
    return move


@pytest.mark.parametrize("moved", [False, True], ids=["same node", "another node"])
def test_a_live_lock_refuses_and_a_released_one_does_not(tmp_path, elsewhere, monkeypatch, moved):
    monkeypatch.setattr(lock, "WATCH_SECONDS", 240)
    with RunFolder(tmp_path).claimed():
        if moved:
            elsewhere()
        with pytest.raises(InputError, match=f"process {os.getpid()} on"):
            RunFolder(tmp_path).claimed().__enter__()
    monkeypatch.setattr(time, "sleep", pytest.fail)
    with RunFolder(tmp_path).claimed():
        pass


@pytest.mark.parametrize("moved", [False, True], ids=["same node", "another node"])
@pytest.mark.parametrize("cut", [None, 0, 20], ids=["whole", "empty", "torn"])
def test_a_dead_jobs_lock_never_blocks(tmp_path, elsewhere, moved, cut):
    path = tmp_path / "ptt-dist.lock"
    with RunFolder(tmp_path).claimed():
        left_behind = path.read_bytes()
    path.write_bytes(left_behind[:cut])
    if moved:
        elsewhere()
    with RunFolder(tmp_path).claimed():
        assert path.read_bytes() != left_behind


def test_a_silent_job_is_replaced_and_then_gives_way(tmp_path, elsewhere, monkeypatch):
    """Its flock may well outlive it, as on a file server that has lost a node."""
    silent, successor = RunFolder(tmp_path), RunFolder(tmp_path)
    monkeypatch.setattr(lock, "count", lambda _: ())
    with silent.claimed():
        elsewhere()
        with successor.claimed():
            successor.set_status("finished", 0)
        for change in (
            lambda: silent.set_status("failed", 1),
            lambda: silent.save_checkpoint({}),
            lambda: silent.add_metrics({}),
            lambda: silent.prune("rungs", ()),
        ):
            with pytest.raises(PttError, match=r"taken over .* on another-node"):
                change()
    assert successor.status()["state"] == "finished"
