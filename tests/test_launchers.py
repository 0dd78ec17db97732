"""Finding the launcher and the device, and real jobs under torchrun and mpiexec."""

import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys

import cluster
import pytest
from cluster import (
    CHECKOUT,
    LONG,
    PTT_DIST,
    TINY,
    alone,
    assert_one_message,
    assert_same_model,
    training,
)

from ptt_dist.errors import InputError
from ptt_dist.parallel import launcher
from ptt_dist.parallel.connect import _Answer, _objection, gpu_index
from ptt_dist.parallel.launcher import Launch, default_threads, detect_launch, srun_meeting_point

LAUNCH = CHECKOUT / "launch"
BATCH = "SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_LOCALID=0"
STEP = (
    "SLURM_STEP_NODELIST=n[1-3] SLURM_STEP_NUM_TASKS=7 SLURM_STEP_TASKS_PER_NODE=2(x2),3 "
    "SLURM_PROCID=5 SLURM_NODEID=2 SLURM_LOCALID=1"
)
TORCHRUN = "RANK=3 WORLD_SIZE=8 LOCAL_RANK=3 LOCAL_WORLD_SIZE=4"
MPICH = "PMI_RANK=2 PMI_SIZE=4 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2"
OPEN_MPI = (
    "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 "
    "OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2"
)


def variables(text):
    return dict(pair.split("=") for pair in text.split())


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ("", Launch()),
        ("RANK=3", Launch()),
        (BATCH, Launch()),
        (TORCHRUN, Launch("torchrun", 3, 8, 3, 4)),
        (f"{STEP} {TORCHRUN}", Launch("torchrun", 3, 8, 3, 4)),
        (f"{MPICH} {TORCHRUN}", Launch("torchrun", 3, 8, 3, 4)),
        (MPICH, Launch("mpi", 2, 4, 0, 2)),
        (OPEN_MPI, Launch("mpi", 3, 4, 1, 2)),
        (f"{STEP} {MPICH}", Launch("mpi", 2, 4, 0, 2)),
        (f"{BATCH} {OPEN_MPI}", Launch("mpi", 3, 4, 1, 2)),
        (STEP, Launch("srun", 5, 7, 1, 3)),
        (f"{STEP} PMI_RANK=5 PMI_SIZE=7", Launch("srun", 5, 7, 1, 3)),
    ],
)
def test_detect_launch(environment, expected):
    assert detect_launch(variables(environment)) == expected


@pytest.mark.parametrize(
    ("name", "here", "usable", "environment", "expected"),
    [
        ("single", 1, 16, "", 16),
        ("single", 1, 4, "", 4),
        ("single", 1, 16, "OMP_NUM_THREADS=3", 3),
        ("single", 1, 16, "OMP_NUM_THREADS=many", 16),
        ("mpi", 4, 16, "", 4),
        ("mpi", 4, 2, "", 2),
        ("mpi", 32, 16, "", 1),
        ("srun", 2, 16, "SLURM_CPUS_PER_TASK=3", 3),
        ("srun", 2, 16, "SLURM_CPUS_PER_TASK=64", 8),
        ("torchrun", 4, 8, "SLURM_CPUS_PER_TASK=8", 2),
        ("torchrun", 4, 8, "", 2),
        ("torchrun", 4, 16, "SLURM_CPUS_PER_TASK=2", 1),
    ],
)
def test_default_threads(monkeypatch, name, here, usable, environment, expected):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(usable), raising=False)
    assert default_threads(Launch(name, 0, here, 0, here), variables(environment)) == expected


@pytest.mark.parametrize(
    ("name", "visible", "environment", "expected"),
    [
        ("srun", 1, "SLURM_GPUS_PER_TASK=1", 0),
        ("srun", 1, "", 0),  # --gpu-bind=single:1
        ("srun", 2, "SLURM_GPUS_PER_TASK=a100:2", 0),
        ("srun", 4, "SLURM_GPUS_PER_TASK=1", 3),  # With --gpu-bind=none.
        ("srun", 4, "SLURM_GPUS_PER_NODE=4", 3),
        ("srun", 2, "SLURM_GPUS_PER_NODE=2", None),
        ("mpi", 8, "", 3),
        ("torchrun", 4, "SLURM_GPUS_PER_TASK=4", 3),
        ("torchrun", 1, "", None),
    ],
)
def test_gpu_of_the_last_of_four_ranks(name, visible, environment, expected):
    arguments = Launch(name, 7, 8, 3, 4), visible, variables(environment)
    if expected is None:
        with pytest.raises(InputError, match="one rank per GPU"):
            gpu_index(*arguments)
    else:
        assert gpu_index(*arguments) == expected


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (_Answer("n1", "cuda", "b"), None),
        (_Answer("n1", "cuda", "a"), "Ranks 0 and 1 on n1 would share a GPU"),
        (_Answer("n2", "cpu"), "on cuda, and rank 1 on n2 on cpu"),
        (_Answer("n2", problem="No GPU."), "Rank 1 on n2 cannot start: No GPU."),
    ],
)
def test_objections_at_the_roll_call(second, words):
    objection = _objection([_Answer("n1", "cuda", "a"), second])
    assert words in objection if words else not objection


def test_srun_meets_at_the_first_node(monkeypatch):
    answers = {"hostnames": "n1\nn2\n", "node": "NodeName=n1\n NodeAddr=127.0.0.7 NodeHostName=x"}
    monkeypatch.setattr(launcher, "_scontrol", lambda what, _: answers[what])
    host, port = srun_meeting_point(variables(STEP))
    assert host == "127.0.0.7"
    assert srun_meeting_point(variables(f"{STEP} SLURM_STEP_ID=1"))[1] != port
    given = variables(f"{STEP} MASTER_ADDR=127.0.0.9 MASTER_PORT=4000")
    assert srun_meeting_point(given) == ("127.0.0.9", 4000)


def shell(*command, cwd=None, **environment):
    return subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        cwd=cwd,
        env=cluster.plain_environment() | environment,
        timeout=cluster.PATIENCE,
    )


@pytest.mark.parametrize("arguments", ["--help", "--version", "train --help", "compare -h"])
def test_help_needs_no_torch(arguments):
    result = shell(*PTT_DIST, *arguments.split(), PYTHONPROFILEIMPORTTIME="1")
    assert result.returncode == 0
    assert "ptt-dist" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numba", "zarr"}


def test_only_rank_0_prints_help():
    result = shell(*PTT_DIST, "train", "--help", RANK="1", WORLD_SIZE="2")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_ctrl_c_gives_no_traceback(tmp_path):
    os.mkfifo(pipe := tmp_path / "grid.toml")
    process = subprocess.Popen(
        [*PTT_DIST, "grid", pipe],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # It may be inherited off.
    )
    with pipe.open("w"):  # Returns once the command is reading.
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=cluster.PATIENCE)[1].strip() == b""
    assert process.returncode == 130


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("torchrun.sh", "Usage: launch/torchrun.sh RANKS"),
        ("mpiexec.sh x.fa --out run", "RANKS is 'x.fa'"),
        ("srun.sh 0 x.fa", "RANKS is '0'"),
        ("torchrun-nodes.sh 127.0.0.1 2 2 1 x.fa", "NODE is '2'"),
        ("quickstart.sh missing.fa", "no file missing.fa"),
    ],
)
def test_scripts_refuse_bad_usage(command, words):
    script, *arguments = command.split()
    result = shell(LAUNCH / script, *arguments)
    assert result.returncode == 2
    assert words in result.stderr


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([], ["builtin:family", "--out", "runs/family"]),
        (["--hidden", "8"], ["builtin:family", "--out", "runs/family", "--hidden", "8"]),
        (["my data.fa.gz"], ["my data.fa.gz", "--out", "runs/my data"]),
        (["my data.fa.gz", "--out=x"], ["my data.fa.gz", "--out=x"]),
    ],
)
def test_quickstart_reuses_its_environment(tmp_path, given, expected):
    shutil.copytree(LAUNCH, tmp_path / "launch")
    (program := tmp_path / ".venv" / "bin" / "ptt-dist").parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\nexit 75\n')
    program.chmod(0o755)
    (tmp_path / "my data.fa.gz").touch()
    result = shell("launch/quickstart.sh", *given, cwd=tmp_path, PYTHON="false")
    assert (result.returncode, result.stdout.splitlines()) == (75, ["train", *expected])


@pytest.fixture
def network():
    with cluster.private_network() as network:
        yield network


@pytest.fixture(params=["torchrun", "mpiexec"])
def name(request):
    if request.param == "mpiexec":
        cluster.require("mpiexec")
        if not importlib.util.find_spec("mpi4py"):
            cluster.unavailable("needs mpi4py")
    return request.param


@pytest.mark.cluster
def test_a_stopped_script_exits_75_and_resumes_to_the_same_model(network, name, tmp_path):
    command = LAUNCH / f"{name}.sh", 2, *training(tmp_path / "a run", LONG)
    job = network.start(*command)
    job.wait_for("update 1/")
    job.popen.send_signal(signal.SIGUSR1 if name == "torchrun" else signal.SIGTERM)
    assert job.expect(75).count("Stopped by") == 1
    output = network.run(*command)
    assert f"2 rank(s) ({name.removesuffix('exec')})" in output
    assert "Resuming" in output
    assert_same_model(tmp_path / "a run", alone(LONG))


@pytest.mark.cluster
def test_torchrun_on_two_nodes(network, tmp_path):
    script, arguments = LAUNCH / "torchrun-nodes.sh", training(tmp_path / "run")
    nodes = [network.start(script, "127.0.0.1:29511", 2, node, 1, *arguments) for node in (0, 1)]
    first, second = (node.expect(0) for node in nodes)
    assert "2 rank(s) (torchrun)" in first
    assert "update" not in second
    assert_same_model(tmp_path / "run", alone())


@pytest.mark.cluster
def test_a_refused_job_does_not_report_the_folders_status(network, name):
    arguments = training(alone(), {**TINY, "hidden": 7})  # Its status.json says 0.
    job = network.start(LAUNCH / f"{name}.sh", 2, *arguments)
    assert_one_message(job.expect(2), "was started with other settings")


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("only_first", "only_second", "words"),
    [
        ("--nonsense", "--nonsense", "No such option: --nonsense"),
        ("", "--device cuda", "cannot start: --device cuda was given"),
    ],
)
def test_errors_before_joining_give_one_message(
    network, name, tmp_path, only_first, only_second, words
):
    """Rank 0 starts late, so a launcher would kill it if the other rank just left."""
    train = shlex.join(map(str, [*PTT_DIST, "train", *training(tmp_path / "run")]))
    rank = f"""if [ "${{RANK:-$PMI_RANK}}" = 0 ]; then sleep 1; exec {train} {only_first}; fi
        exec {train} {only_second}"""
    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python"
    start = (*torchrun, "--nproc-per-node=2") if name == "torchrun" else ("mpiexec", "-n", 2)
    (receipt := tmp_path / "statuses").touch()
    job = network.start(
        *start, "sh", "-c", rank, PTT_DIST_STATUS_FILE=str(receipt), CUDA_VISIBLE_DEVICES=""
    )
    assert job.status != 0
    assert_one_message(job.output, words)
    assert receipt.read_text().split() == ["2", "2"]
    assert not (tmp_path / "run").exists()
