"""Starts launchers and Slurm on a private loopback, and compares what they train."""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import ptt_dist

CHECKOUT = Path(__file__).parents[1]
SANDBOX = CHECKOUT / "tests" / "slurm-sandbox"
PATIENCE = 300  # Seconds. It only ends a hang; nothing is asserted about time.
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin", "/sbin"])
PTT_DIST = [sys.executable, "-m", "ptt_dist"]

DATA = "builtin:family,rows=400,columns=20"
TINY = {
    "hidden": 6,
    "updates": 30,
    "chains": 64,
    "batch": 64,
    "threads": 1,
    "reservoir": 2048,
    "audit": "off",
}
LONG = {**TINY, "updates": 200}  # Still training when a signal arrives.


def flags(settings):
    return [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]


def training(out, settings=TINY):
    """The arguments of `train`."""
    return [DATA, "--out", out, "--device", "cpu", *flags(settings)]


def assert_same_model(run, expected):
    """Compare the files that `export` writes."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("found.npz", "expected.npz")]
        for path, file in zip((run, expected), files, strict=True):
            ptt_dist.Run(path).export(file)
        found, wanted = (dict(np.load(file)) for file in files)
    np.testing.assert_equal(found, wanted)


def assert_one_message(output, words):
    assert output.count(words) == 1, output
    assert sum(line.startswith("Error:") for line in output.splitlines()) == 1, output
    assert "ptt_dist/" not in output, output  # torchrun prints a traceback of its own.


def wait_until(condition, explain=lambda: "", every=0.05):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting\n{explain()}"
        time.sleep(every)


def unavailable(reason):
    if os.environ.get("PTT_DIST_REQUIRE_CLUSTER") == "1":
        pytest.fail(f"{reason}, and PTT_DIST_REQUIRE_CLUSTER=1 forbids skipping")
    pytest.skip(reason)


def require(*tools):
    if missing := [tool for tool in tools if not shutil.which(tool, path=PATH)]:
        unavailable(f"needs {', '.join(missing)}")


def plain_environment():
    """Without the marks of a launcher, in case the tests themselves run in a job."""
    marks = "SLURM_", "SBATCH_", "SRUN", "PMI_", "OMPI_", "MASTER_", "RANK", "WORLD_SIZE", "LOCAL_"
    kept = {name: value for name, value in os.environ.items() if not name.startswith(marks)}
    return {**kept, "PATH": PATH, "PYTHON": sys.executable, "OMP_NUM_THREADS": "1"}


class Process:
    """A command whose output, both streams together, can be read while it runs."""

    def __init__(self, command, environment, cwd=None):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`end` closes it)
        self.popen = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env=environment,
            cwd=cwd,
        )

    @property
    def output(self):
        return os.pread(self._log.fileno(), 1 << 22, 0).decode(errors="replace")

    @property
    def status(self):
        wait_until(lambda: self.popen.poll() is not None, lambda: self.output)
        return self.popen.returncode

    def expect(self, status):
        assert self.status == status, self.output
        return self.output

    def wait_for(self, words):
        wait_until(
            lambda: words in self.output or self.popen.poll() is not None, lambda: self.output
        )
        assert words in self.output, self.output

    def end(self):
        if self.popen.poll() is None:
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(self.popen.pid).children(recursive=True):
                    child.kill()
            self.popen.send_signal(signal.SIGKILL)
            self.popen.wait()
        self._log.close()


class Network:
    """A network namespace with only a loopback, as torch's store listens on every interface."""

    def __init__(self, holder):
        self._enter = ["nsenter", f"--target={holder.pid}", "--net"]
        self.environment = {**plain_environment(), "GLOO_SOCKET_IFNAME": "lo"}
        self.started = []

    def start(self, *command, cwd=None, **variables):
        self.started.append(Process([*self._enter, *command], self.environment | variables, cwd))
        return self.started[-1]

    def run(self, *command, **options):
        return self.start(*command, **options).expect(0)

    def ask(self, *command):
        """The standard output of a quick command."""
        return subprocess.check_output(
            [*self._enter, *command], env=self.environment, text=True, timeout=PATIENCE
        )


@contextlib.contextmanager
def private_network(up="true", down="true", **variables):
    """Run the shell commands `up` and `down` around it. `down` runs even if pytest is killed."""
    if sys.platform != "linux" or os.geteuid() != 0:
        unavailable("needs root on Linux, for a private network")
    require("unshare", "nsenter", "ip")
    # Looking up an IPv4 name needs an address other than 127.0.0.1.
    script = f"""ip link set lo up && ip addr add 127.0.0.2/8 dev lo && {up} >&2 || exit
        echo ready; read -r _; {down} >&2"""
    holder = subprocess.Popen(
        ["unshare", "--net", "sh", "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=plain_environment() | variables,
        start_new_session=True,
    )
    network = Network(holder)
    try:
        if not holder.stdout.readline():
            unavailable("cannot make a network namespace, or start Slurm in it")
        yield network
    finally:
        for process in network.started:
            process.end()
        holder.communicate(timeout=PATIENCE)


@contextlib.contextmanager
def slurm_sandbox():
    """A network with a real Slurm of two nodes."""
    require("munged", "slurmctld", "slurmd", "sbatch")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Its sockets need a short path.
        up, down = (f'"$SANDBOX" {verb} "$FOLDER"' for verb in ("up", "down"))
        with private_network(up, down, SANDBOX=str(SANDBOX), FOLDER=folder) as network:
            network.environment["SLURM_CONF"] = f"{folder}/slurm.conf"
            yield network


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory()  # Removed when Python exits.


def alone(settings=TINY):
    """The run that one process trains with `settings`. A second call finds it finished."""
    out = Path(_scratch().name, "-".join(map(str, settings.values())))
    return ptt_dist.train(DATA, out, device="cpu", **settings).path
