"""The templates as shipped, and the ways to start ranks in a job, under a real Slurm."""

import json
import shlex
import sys

import cluster
import pytest
from cluster import (
    CHECKOUT,
    DATA,
    LONG,
    PTT_DIST,
    TINY,
    alone,
    assert_one_message,
    assert_same_model,
    training,
    wait_until,
)

from ptt_dist.analysis.compare import compare
from ptt_dist.analysis.grid import read_grid
from ptt_dist.parallel.connect import gpu_index
from ptt_dist.parallel.launcher import Launch, detect_launch

pytestmark = pytest.mark.cluster
TEMPLATES = CHECKOUT / "slurm"


@pytest.fixture(scope="module")
def sandbox():
    with cluster.slurm_sandbox() as network:
        yield network


@pytest.fixture
def slurm(sandbox):
    yield sandbox
    sandbox.run("scancel", "--user=root")  # A failed test's jobs would block the next.


class Job:
    """A batch job, submitted from `folder`, where its logs then appear."""

    def __init__(self, slurm, folder, *arguments):
        self._slurm, self._folder = slurm, folder
        self.id = slurm.run("sbatch", "--parsable", *arguments, cwd=folder).split()[-1]

    @property
    def log(self):
        return "".join(path.read_text() for path in sorted(self._folder.glob("*.out")))

    def wait_for(self, words):
        wait_until(lambda: words in self.log, lambda: self.log)

    def ending(self):
        """The final state and the number of restarts of each task."""
        query = "squeue", "--noheader", "--array", "--states=all", f"--jobs={self.id}"

        def tasks():
            lines = self._slurm.ask(*query, "--Format=State,RestartCnt").splitlines()
            return [(state, int(count)) for state, count in map(str.split, lines)]

        ended = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"}
        wait_until(lambda: {state for state, _ in tasks()} <= ended, lambda: self.log, every=0.5)
        return tasks()


def test_a_job_on_two_nodes(slurm, tmp_path):
    job = Job(slurm, tmp_path, TEMPLATES / "multi-node.sbatch", *training("a run"))
    assert job.ending() == [("COMPLETED", 0)], job.log
    assert "Layout 1x4: 4 rank(s) (srun)" in job.log
    assert slurm.ask("squeue", "-h", "-t", "all", "-j", job.id, "-o", "%N").strip() == "n[1-2]"
    assert_same_model(tmp_path / "a run", alone())


def test_an_array_of_four(slurm, tmp_path):
    odd = tmp_path / 'it\'s $(touch oops) "x".txt'
    odd.write_text("".join(" ".join(f"{row * 37 % 256:08b}") + "\n" for row in range(100)))
    grid = tmp_path / "my grid.toml"
    families = json.dumps([DATA, odd.name])
    grid.write_text(f"families = {families}\nhidden = [6]\nseeds = [0, 1]\nsettings.updates = 9")
    shared = cluster.flags({name: value for name, value in TINY.items() if name != "hidden"})
    job = Job(slurm, tmp_path, TEMPLATES / "array.sbatch", grid, "--out", "a study", *shared)
    assert job.ending() == [("COMPLETED", 0)] * 4, job.log
    runs = [tmp_path / "a study" / task.name for task in read_grid(grid)]
    assert [len(ranking.runs) for ranking in compare(runs, by_data=True).rankings] == [2, 2]
    assert not (tmp_path / "oops").exists()
    assert_same_model(runs[0], alone())


def test_an_experiment_as_an_array(slurm, tmp_path):
    (tmp_path / "toy.toml").write_text(
        'families = ["builtin:modes,rows=200"]\nhidden = [4]\nseeds = [0, 1]\n'
        'experiment.measure = "exact"\nsettings = { method = "cd", updates = 9, audit = "off" }'
    )
    array = "--array=0-1", TEMPLATES / "array.sbatch"
    job = Job(slurm, tmp_path, *array, "experiment", "toy.toml", "--out", "toy")
    assert job.ending() == [("COMPLETED", 0)] * 2, job.log
    _, line = (tmp_path / "toy" / "table.tsv").read_text().splitlines()
    assert line.split("\t")[2:4] == ["2", "9"]  # Seeds and updates.


def test_the_warning_signal_requeues_and_ends_in_the_same_model(slurm, tmp_path):
    job = Job(slurm, tmp_path, TEMPLATES / "one-node.sbatch", *training("run", LONG))
    job.wait_for("update 1/")
    slurm.run("scancel", "--batch", "--signal=USR1", job.id)
    assert job.ending() == [("COMPLETED", 1)], job.log
    assert "Stopped by SIGUSR1" in job.log
    assert "Resuming" in job.log
    assert_same_model(tmp_path / "run", alone(LONG))


def test_preemption_requeues_one_task_and_scancel_none(slurm, tmp_path):
    """A grace period begins with SIGTERM to the tasks, while the job is still running."""
    grid = tmp_path / "grid.toml"
    grid.write_text(f'families = ["{DATA}"]\nhidden = [6]\nseeds = [0, 1]')
    endless = "--out", "study", "--updates", 10**6, "--chains", 64, "--batch", 64
    job = Job(slurm, tmp_path, "--array=0-1", TEMPLATES / "array.sbatch", grid, *endless)
    wait_until(lambda: job.log.count("update 1/") == 2, lambda: job.log)

    def state(task):
        return slurm.ask("squeue", "-h", "-t", "all", "-j", f"{job.id}_{task}", "-o", "%T").strip()

    slurm.run("scancel", "--signal=TERM", f"{job.id}_1")  # The last has the array's own number.
    wait_until(lambda: state(1) == "PENDING", lambda: job.log)
    assert state(0) == "RUNNING"
    slurm.run("scancel", job.id)
    assert sorted(job.ending()) == [("CANCELLED", 0), ("CANCELLED", 1)], job.log
    assert job.log.count("Requeueing") == 1
    for task in read_grid(grid):
        status = json.loads((tmp_path / "study" / task.name / "status.json").read_text())
        assert status["exit_status"] == 75, job.log


def test_bad_input_fails_the_job_with_one_message(slurm, tmp_path):
    job = Job(slurm, tmp_path, TEMPLATES / "one-node.sbatch", "missing.fa", "--out", "run")
    assert job.ending() == [("FAILED", 0)], job.log
    assert_one_message(job.log, "missing.fa")
    assert "ExitCode=2:0" in slurm.ask("scontrol", "show", "job", job.id)


TORCHRUN = (
    f'srun -N2 -n2 sh -c \'exec "$0" -m torch.distributed.run --nnodes=2 --nproc-per-node=1 '
    f'--node-rank=$SLURM_NODEID --master-addr=127.0.0.1 -m -- ptt_dist "$@"\' {sys.executable}'
)


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (shlex.join(PTT_DIST) + " train", "1 rank(s) (single)"),
        (f"SRUN='srun --mpi=pmi2' {shlex.quote(str(CHECKOUT))}/launch/srun.sh 2", "(s) (srun)"),
        (f"mpiexec -n 2 -ppn 1 {shlex.join(PTT_DIST)} train", "2 rank(s) (mpi)"),
        (f"{TORCHRUN} train", "2 rank(s) (torchrun)"),
    ],
    ids=["plain", "pmi2", "mpiexec", "torchrun"],
)
def test_launchers_inside_a_job(slurm, tmp_path, start, words):
    if "mpiexec" in start:
        cluster.require("mpiexec")
    script = f"{start} {shlex.join(training('run'))}"
    job = Job(slurm, tmp_path, "--nodes=2", "--ntasks=4", "--wrap", script)
    assert job.ending() == [("COMPLETED", 0)], job.log
    assert words in job.log
    assert_same_model(tmp_path / "run", alone())


@pytest.mark.parametrize(
    "request_",
    ["--gpus-per-node=2", "--gpus-per-task=1", "--gpus-per-task=1 --gpu-bind=none", "--gres=gpu:2"],
)
def test_each_rank_gets_its_own_gpu(slurm, tmp_path, request_):
    tasks = "--nodes=2", "--ntasks=4", "--ntasks-per-node=2", f"--output={tmp_path}/%t"
    slurm.run("srun", *tasks, *request_.split(), "env", "-0")
    for rank in range(4):
        pairs = (tmp_path / str(rank)).read_text().split("\0")[:-1]
        environment = dict(pair.split("=", 1) for pair in pairs)
        launch = detect_launch(environment)
        visible = environment.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")  # Unset shows all.
        assert launch == Launch("srun", rank, 4, rank % 2, 2)
        assert visible[gpu_index(launch, len(visible), environment)] == str(rank % 2)
