"""The command line, in this process."""

import logging
from contextlib import chdir

import pytest

from ptt_dist.cli.main import _run
from ptt_dist.parallel.launcher import Launch


def command(folder, *arguments):
    """Its exit status. Output goes to pytest's `capsys`."""
    logger = logging.getLogger("ptt_dist")
    with pytest.MonkeyPatch.context() as patch, chdir(folder):
        patch.setattr("sys.argv", ["ptt-dist", *map(str, arguments)])
        for name in ("handlers", "propagate", "level"):  # The command takes the logger over.
            patch.setattr(logger, name, getattr(logger, name))
        return _run(Launch(), together=False)
