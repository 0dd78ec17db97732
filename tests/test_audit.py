"""The audit, against enumeration and the published models, and training that audits itself."""

import json
import signal
from dataclasses import replace

import numpy as np
import pytest
from commands import captured
from ranks import SHARDED, differences, launch, train_command
from scipy.linalg import block_diag
from tiny import SHAPES, random_model, solo_team, two_modes

import ptt_dist
from ptt_dist.data.alphabet import BINARY, Alphabet
from ptt_dist.data.read import load_table
from ptt_dist.model.exact import Enumeration
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling import annealing
from ptt_dist.sampling.audit import Auditor, Claim
from ptt_dist.sampling.chains import Trace
from ptt_dist.sampling.trajectory import Trajectory
from ptt_dist.sampling.travel import replay, round_trips
from ptt_dist.sampling.verdict import Shares, judge
from ptt_dist.training import watchdog
from ptt_dist.training.loop import Trainer
from ptt_dist.training.methods.ptt import TrajectoryTempering

FAMILY = "builtin:family,rows=500,columns=24"
QUICK = {"hidden": 6, "updates": 300, "chains": 128, "batch": 128, "reservoir": 2048, "shrink": 0}


def audit_of(model, rows, claim, alphabet=BINARY, key=0, sweeps=100_000):
    return Auditor(solo_team(), rows, alphabet).audit(model, claim, key, sweeps)


@pytest.mark.parametrize("broken", [False, True])
@pytest.mark.parametrize("kind", SHAPES)
def test_annealing_finds_the_exact_log_z(kind, broken, monkeypatch):
    if broken:  # The starts lose their normalisation.
        monkeypatch.setattr(annealing, "independent_log_z", lambda start: 0.0)
    model = random_model(SHAPES[kind], 2, 1.5)
    exact, alphabet = Enumeration(model), BINARY if kind == "binary" else Alphabet("abc")
    audit = audit_of(model, exact.sample(500, 0), Claim(exact.log_z), alphabet)
    right = abs(audit.log_z - exact.log_z) < 4 * audit.log_z_error < 0.3
    assert right == (audit.verdict == "consistent") == (not broken)


def test_a_mode_without_data_or_chains_convicts_the_claim():
    model = two_modes(40, 3, 4)
    rows = (np.random.default_rng(0).random((300, 40)) < 0.05).astype(np.uint8)
    exact = Enumeration(model).log_z
    audit = audit_of(model, rows, Claim(exact - 3.5, chains=rows))
    assert audit.verdict == "unreliable" and abs(audit.log_z - exact) < 4 * audit.log_z_error


def test_the_models_shares_have_honest_errors():
    model = two_modes(40, 3, 1)
    samples = Enumeration(model).sample(100_000, 0)
    data = np.repeat(np.array([[0], [1]], np.uint8), 40, 1)[[0, 0, 0, 1]]
    shares = audit_of(model, data, Claim(None)).evidence["shares"]
    assert shares["data"] == shares["drifted"] == [0.75, 0.25]
    miss = shares["model"][1] - (samples.mean(1) > 0.5).mean()
    assert abs(miss) < 4 * np.hypot(shares["model_errors"][1], 0.5 / 100_000**0.5) < 0.1


EVEN = Shares([0.5, 0.5], [0.5, 0.5], [0.01, 0.01], [0.5, 0.5], [0.5, 0.5], 500)


@pytest.mark.parametrize(
    ("found", "error", "claim", "shares", "verdict", "words"),
    [
        (100.1, 0.1, 100, EVEN, "consistent", "agreement"),
        (99.0, 0.1, 100, EVEN, "consistent", "agreement"),
        (101.0, 0.1, 100, EVEN, "unreliable", "too good"),
        (100.7, 0.2, 100, EVEN, "inconclusive", "too low"),
        (100.0, 0.9, 100, EVEN, "inconclusive", "imprecise"),
        (110.0, 0.9, 100, EVEN, "unreliable", "too good"),
        (100.0, 0.5, 105, EVEN, "inconclusive", "too high"),
        (float("nan"), 0.1, 100, EVEN, "inconclusive", "nan"),
        (100.0, 0.1, None, EVEN, "inconclusive", "no log Z"),
        (100.0, 0.1, 100, replace(EVEN, chains=[0.95, 0.05]), "unreliable", "out of equilibrium"),
        (100.0, 0.1, 100, replace(EVEN, data=[0.1, 0.9]), "consistent", "wrong shares"),
    ],
)
def test_verdicts(found, error, claim, shares, verdict, words):
    given, reasons, remedy = judge(found, error, claim, 0, shares)
    assert given == verdict and words in " ".join(reasons)
    assert (remedy is None) == (verdict == "consistent")


def test_round_trips_follow_the_swaps():
    accepted = np.zeros((2, 3, 2))
    accepted[:, :, 0] = 1  # Chain 0 always swaps, and chain 1 never.
    trace = Trace(np.empty(0), np.empty(0), accepted)
    assert replay(trace)[:, :, 0].tolist() == [[1, 2, 0], [2, 0, 1], [0, 1, 2]]
    assert round_trips(trace) == 1 / 6


def published(shared_data):
    lines = (shared_data / "models" / "expected.tsv").read_text().splitlines()[1:]
    return {name: rest for name, *rest in (line.split("\t") for line in lines)}


def test_the_published_models_get_their_verdicts(shared_data):
    for name, (data, claim, exact, verdict, _) in published(shared_data).items():
        model = shared_data / "models" / name
        audit = ptt_dist.audit(model, shared_data / data, claimed_log_z=float(claim), effort=0.4)
        assert audit.verdict == verdict and abs(audit.log_z - float(exact)) < 0.5, name


def test_a_product_too_large_to_enumerate(shared_data):
    models = published(shared_data)
    parts = [
        np.load(shared_data / "models" / name) for name in ("hgd_sound.npz", "hgd_drifted.npz")
    ]
    arrays = {
        key: np.concatenate([part[key] for part in parts])
        for key in ("visible_bias", "hidden_bias")
    }
    model = Rbm.from_arrays({**arrays, "weights": block_diag(*(part["weights"] for part in parts))})
    rows = load_table(shared_data / "hgd" / "hgd_train.txt.gz").rows
    claim, exact = (
        float(models["hgd_sound.npz"][i]) + float(models["hgd_drifted.npz"][i]) for i in (1, 2)
    )
    audit = audit_of(model, np.hstack([rows, rows[::-1]]), Claim(claim), sweeps=300_000)
    assert audit.verdict == "unreliable" and abs(audit.log_z - exact) < 0.5


def mislead(monkeypatch, lies):
    """The ladder reads 5 nats low from its fourth rung on, until `lies` rewinds have passed."""
    log_z, rewind, rewinds = TrajectoryTempering.log_z, Trainer._rewind, []

    def lying(method, final):
        estimate = log_z(method, final)
        wrong = len(rewinds) < lies and (method.rungs >= 4 or bool(rewinds))
        return replace(estimate, value=estimate.value - 5 * wrong)

    monkeypatch.setattr(TrajectoryTempering, "log_z", lying)
    monkeypatch.setattr(Trainer, "_rewind", lambda *both: rewinds.append(1) or rewind(*both))
    monkeypatch.setattr(watchdog, "INTERIM_SWEEPS", 8_000)


def test_a_failed_audit_is_repaired(tmp_path, monkeypatch):
    mislead(monkeypatch, 1)
    run = ptt_dist.train(FAMILY, tmp_path, **QUICK)
    result, lines = run.evaluate(), run.metrics()
    assert [line["verdict"] for line in lines if line["event"] == "audit"].count("unreliable") == 1
    (rewind,) = (line for line in lines if line["event"] == "rewind")
    assert "audit failed" in rewind["cause"] and rewind["update"] < rewind["from_update"]
    assert result.verdict == "consistent" and "round trips" in result.reasons[-1]
    assert np.abs(run.parameters()["weights"]).max() > 0.5  # It has learned again from rung 0.
    assert abs(result.log_z - result.exact_log_z) < 4 * result.log_z_error


def test_a_stop_during_a_repair_resumes_to_the_same_model(tmp_path, monkeypatch):
    """The final audit fails once, so the run goes back to a rung whose reservoir is gone."""
    final, repair, first_rungs = watchdog.Watchdog.final, Trajectory.repair, []

    def failing_once(dog, model, claim):
        wrong = 5 * (dog.ledger.repairs == 0)
        dog.ledger.sound_rung = first_rungs[0]
        return final(dog, model, replace(claim, log_z=claim.log_z - wrong))

    def noting_first_rung(trajectory, *arguments):
        build = extend(trajectory, *arguments)
        first_rungs.append(trajectory.serials[1])
        return build

    def interrupted(trajectory, expected):
        if expected and len(trajectory.serials) > 1:
            signal.raise_signal(signal.SIGUSR1)
        repair(trajectory, expected)

    extend = Trajectory.extend
    monkeypatch.setattr(Trajectory, "extend", noting_first_rung)
    monkeypatch.setattr(watchdog.Watchdog, "final", failing_once)
    whole = ptt_dist.train(FAMILY, tmp_path / "whole", **QUICK)
    with monkeypatch.context() as patch, pytest.raises(ptt_dist.Stopped):
        patch.setattr(Trajectory, "repair", interrupted)
        ptt_dist.train(FAMILY, tmp_path / "cut", **QUICK)
    cut = ptt_dist.train(FAMILY, tmp_path / "cut", **QUICK)
    assert np.array_equal(cut.parameters()["weights"], whole.parameters()["weights"])
    assert cut.evaluate() == whole.evaluate() and whole.verdict == "consistent"


def test_a_run_beyond_repair_is_unreliable_everywhere(tmp_path, monkeypatch):
    mislead(monkeypatch, 99)
    run = ptt_dist.train(FAMILY, tmp_path / "run", **QUICK)
    assert sum(line["event"] == "rewind" for line in run.metrics()) == watchdog.MAX_REPAIRS
    assert json.loads((run.path / "status.json").read_text())["exit_status"] == 3
    assert run.evaluate(best=True).verdict == run.audit(effort=0.05).verdict == "unreliable"
    assert [entry.state for entry in ptt_dist.compare([run.path]).unranked] == ["unreliable"]
    for arguments in (["evaluate", run.path], ["train", FAMILY, "--out", run.path]):
        done = captured(tmp_path, *arguments)
        (line,) = (line for line in done.stdout.splitlines() if line.startswith("log-likelihood"))
        assert done.returncode == 3 and "unreliable" in line


def test_a_conviction_outlasts_a_stop(tmp_path, monkeypatch):
    def stop_once_convicted(progress):
        if progress.unreliable:
            signal.raise_signal(signal.SIGUSR1)

    mislead(monkeypatch, 99)
    with pytest.raises(ptt_dist.Stopped):
        ptt_dist.train(FAMILY, tmp_path, progress=stop_once_convicted, **{**QUICK, "updates": 2000})
    assert ptt_dist.Run(tmp_path).evaluate().verdict == "unreliable"


def audit_often():
    watchdog.INTERIM_SWEEPS = 8_000


def test_audits_give_the_same_bits_on_any_layout(tmp_path):
    for layout, size in (("1x1", 1), ("2x1+1", 3)):
        task = train_command(tmp_path / layout, audit="on", layout=layout, **SHARDED)
        launch(size, task, dict.fromkeys(range(size), (audit_often,))).expect(0)
    assert differences(tmp_path / "1x1", tmp_path / "2x1+1") == []
    assert sum(line["event"] == "audit" for line in ptt_dist.Run(tmp_path / "1x1").metrics()) > 2


def test_a_passed_audit_changes_no_bit_and_keeps_to_its_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog, "INTERIM_SWEEPS", 8_000)
    on, off = (
        ptt_dist.train(FAMILY, tmp_path / mode, audit=mode, **QUICK) for mode in ("on", "off")
    )
    assert np.array_equal(on.parameters()["weights"], off.parameters()["weights"])
    assert sum(line["event"] == "audit" for line in on.metrics()) > 2
    counts = json.loads((on.path / "work.json").read_text())["ranks"][0]["counts"]
    assert 0 < counts["audit_sweeps"] < counts["chain_sweeps"] / 5
    assert off.verdict == "unaudited"
    assert off.audit(effort=0.1).verdict == off.evaluate().verdict == "consistent"
