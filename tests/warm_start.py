"""Loaded once by the server that forks the ranks, so that each starts with its kernels ready."""

import gc
import tempfile

import pytest  # noqa: F401 (the ranks import their tasks from test modules)
from ranks import BINARY, PROTEIN, train

from ptt_dist.cli.main import build_app

build_app()
for data in (BINARY, PROTEIN):
    with tempfile.TemporaryDirectory() as folder:
        train(folder, data, updates=19).evaluate()
gc.freeze()
