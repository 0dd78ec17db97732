"""The command line, in this process."""

import io
import logging
from contextlib import chdir, redirect_stderr, redirect_stdout
from subprocess import CompletedProcess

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


def captured(folder, *arguments):
    """Its exit status and both streams, as `subprocess.run` gives them."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = command(folder, *arguments)
    return CompletedProcess(arguments, status, out.getvalue(), err.getvalue())
