"""The program: its commands, and the one place where errors become messages and exit statuses.

Imports wait until `main` has taken charge of the signals.
"""

import gc
import os
import signal
import sys
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, NoReturn

from ptt_dist.errors import InputError, PttError, RankFailure, Stopped
from ptt_dist.parallel.launcher import Launch, detect_launch
from ptt_dist.parallel.stop import STOP_SIGNALS, stop_on_signals

if TYPE_CHECKING:
    import typer

# Under a launcher, rank 0 runs any other command alone.
COLLECTIVE = ("train", "train-task", "experiment", "audit", "sample", "import")
HELP_FLAGS = ("-h", "--help")
INTERRUPTED = 128 + signal.SIGINT


def build_app() -> "typer.Typer":
    import typer

    from ptt_dist.cli import answers, inspecting, reporting, runs, speed, studies, trust

    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": list(HELP_FLAGS), "max_content_width": 100},
    )

    def print_version(asked: bool) -> None:
        if asked:
            from importlib.metadata import PackageNotFoundError, version

            try:
                print("ptt-dist", version("ptt-dist"))
            except PackageNotFoundError:
                print("ptt-dist (not installed)")
            raise typer.Exit

    flag = typer.Option(
        False, "--version", callback=print_version, is_eager=True, help="Show the version and exit."
    )

    @app.callback()
    def program(version: bool = flag) -> None:
        """Train Restricted Boltzmann Machines by Parallel Trajectory Tempering."""

    groups = inspecting, runs, trust, answers, reporting, studies, speed
    for command in (command for group in groups for command in group.COMMANDS):
        app.command(command.__name__.rstrip("_").replace("_", "-"))(command)
    return app


def _tell_peers(launch: Launch, problem: str) -> None:
    """Only this rank may have met `problem`. If rank 0 cannot be told, say it here."""
    from ptt_dist.cli import display
    from ptt_dist.parallel.connect import withdraw

    if not withdraw(launch, problem) and launch.rank > 0:
        display.say(f"Error: rank {launch.rank}: {problem}")


def _run(launch: Launch, together: bool) -> int:
    from ptt_dist.cli import display

    display.show_log()
    try:
        return int(build_app()(prog_name="ptt-dist", standalone_mode=False) or 0)
    except PttError as error:
        if launch.rank == 0 or isinstance(error, RankFailure):
            display.say(str(error) if isinstance(error, Stopped) else f"Error: {error}")
        problem, status = str(error), error.exit_status
    except Exception as error:
        usage: Any = error  # Versions of typer differ in where they keep its class.
        if not hasattr(usage, "format_message"):
            raise
        if launch.rank == 0:
            usage.show()
        problem, status = usage.format_message(), InputError.exit_status
    if together:
        _tell_peers(launch, problem)
    return status


def _leave_receipt(status: int) -> None:
    """Launchers hide or mix the ranks' statuses, so the scripts in launch/ ask for them."""
    if path := os.environ.get("PTT_DIST_STATUS_FILE"):
        with suppress(OSError):  # The file exists only on the script's node.
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
            os.write(descriptor, b"%d\n" % status)
            os.close(descriptor)


def _ignore_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def main() -> NoReturn:
    launch, arguments = detect_launch(), sys.argv[1:]
    collective = bool(arguments) and arguments[0] in COLLECTIVE
    collective &= not any(flag in arguments for flag in HELP_FLAGS)
    status = 0
    with ExitStack() as held:
        if collective:
            _ignore_signals()  # What the request gives way to when it ends.
            held.enter_context(stop_on_signals())
        try:
            if collective or launch.rank == 0:
                status = _run(launch, together=collective and launch.size > 1)
        except KeyboardInterrupt:
            status = INTERRUPTED
    _ignore_signals()  # The outcome is settled; a launcher's clean-up must not hide it.
    _leave_receipt(status)
    gc.freeze()  # Or the interpreter's exit would walk through all that torch has imported.
    sys.exit(status)
