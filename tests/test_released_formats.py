"""Run folders that releases wrote still open. Never write an archive in `released/` again.

Each holds small runs on generated data, and `expected.json` with what that release said of them.
"""

import json
import shutil
from pathlib import Path

import pytest
from released.write import facts

import ptt_dist
from ptt_dist.storage.folder import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_run_opens_whole_and_trains_on(tmp_path, version):
    shutil.unpack_archive(Path(__file__).parent / "released" / f"format-{version}.zip", tmp_path)
    for name, then in json.loads((tmp_path / "expected.json").read_text()).items():
        assert facts(tmp_path / name) == pytest.approx(then["facts"], abs=1e-3)
        if then["data"]:
            updates = ptt_dist.Run(tmp_path / name).settings["updates"] + 2
            run = ptt_dist.train(
                tmp_path / then["data"], tmp_path / name, updates=updates, threads=1
            )
            assert run.evaluate(ladder="saved").updates == updates
