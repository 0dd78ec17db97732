"""The program: its commands, and the one place where errors become messages and exit statuses."""

import signal
import sys
from typing import NoReturn

import typer

from ptt_dist.cli import display, runs, speed, studies
from ptt_dist.errors import InputError, PttError, RankFailure, Stopped
from ptt_dist.parallel.launcher import Launch, detect_launch
from ptt_dist.parallel.stop import STOP_SIGNALS

app = typer.Typer(
    help="Train Restricted Boltzmann Machines by Parallel Trajectory Tempering.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (*runs.COMMANDS, *studies.COMMANDS, *speed.COMMANDS):
    app.command()(command)

COLLECTIVE = ("train",)  # Under a launcher, rank 0 runs any other command alone.


def _dispatch(launch: Launch) -> int:
    try:
        if launch.rank == 0:
            app(prog_name="ptt-dist")
        elif sys.argv[1:2] and sys.argv[1] in COLLECTIVE:
            app(prog_name="ptt-dist", standalone_mode=False)
    except SystemExit as ending:
        return int(ending.code or 0)
    except PttError as error:
        if launch.rank == 0 or isinstance(error, RankFailure):
            display.say(str(error) if isinstance(error, Stopped) else f"Error: {error}")
        return error.exit_status
    except Exception as error:
        if not hasattr(error, "format_message"):
            raise
        return InputError.exit_status  # A usage error, which rank 0 prints.
    return 0


def main() -> NoReturn:
    launch = detect_launch()
    display.show_log()
    status = _dispatch(launch)
    for number in STOP_SIGNALS:  # The outcome is settled; a launcher's clean-up must not hide it.
        signal.signal(number, signal.SIG_IGN)
    sys.exit(status)
