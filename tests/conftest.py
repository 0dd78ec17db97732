import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

# One thread each, here and in every process that a test starts: tests run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(os.environ.get("PTT_DIST_DATA", Path(__file__).parents[2] / "shared" / "data"))

# Workers take whole files in this order, so that the short ones fill the gaps at the end.
LONGEST_FIRST = """slurm launchers layouts gpu_kernels faults training kernels audit sampling ladder
    report scale resume methods bridging experiments walkthroughs"""


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(LONGEST_FIRST.split())}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk through all that torch has imported.


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data, which is not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"no real data at {SHARED_DATA}; set PTT_DIST_DATA to its folder")
    return SHARED_DATA
