"""From the audit's evidence to a verdict, with reasons in plain words. No tensors, no ranks."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Verdict = Literal["consistent", "unreliable", "inconclusive"]
CONVICTING_GAP = 0.5  # Nats that annealing must find beyond the claim and three standard errors.
CLEARING_GAP = 1.0  # A consistent claim is within this of the audit's estimate.
MAX_ERROR = 0.5  # A larger standard error rests on too few particles to clear anything.
MAX_CHAIN_SHARE_ERROR = 0.25  # Total variation, beyond the noise, between chains and model.
NOTABLE_SHARE_ERROR = 0.2


@dataclass(frozen=True)
class Shares:
    """Of each cluster of the data."""

    data: list[float]
    model: list[float]  # By annealing.
    model_errors: list[float]
    drifted: list[float]  # Of chains that were started at data rows.
    chains: list[float] | None = None  # Of the training chains.
    chain_count: int = 0


@dataclass(frozen=True)
class Audit:
    """An independent check of a claimed log Z. `log_z` is the audit's own estimate."""

    verdict: Verdict
    log_z: float | None
    log_z_error: float | None
    claimed_log_z: float | None
    reasons: list[str]
    remedy: str | None
    evidence: dict[str, Any] = field(default_factory=dict)


def in_light_of(audit: Audit, earlier: Audit) -> Audit:
    """Mass that an earlier audit found is there, whether or not this one found it too."""
    if earlier.verdict != "unreliable" or audit.verdict == "unreliable":
        return audit
    old = [f"Earlier: {reason.removeprefix('Earlier: ')}" for reason in earlier.reasons[:2]]
    return replace(audit, verdict="unreliable", reasons=old + audit.reasons, remedy=earlier.remedy)


def _distance(first: list[float], second: list[float]) -> float:
    return sum(abs(a - b) for a, b in zip(first, second, strict=True)) / 2


def judge_log_z(
    found: float, error: float, claim: float, claim_error: float
) -> tuple[Verdict, str]:
    gap, noise = found - claim, math.hypot(error, claim_error)
    figures = f"Annealing gives log Z = {found:.2f} ± {error:.2f}"
    if gap > CONVICTING_GAP + 3 * noise:
        return "unreliable", (
            f"{figures}, {gap:.1f} nats above the claimed {claim:.2f}. The model has mass that "
            f"the claim misses, so its likelihoods are too good by at least that much."
        )
    if not (noise <= MAX_ERROR and math.isfinite(gap)):
        return (
            "inconclusive",
            f"{figures}: too imprecise to test the claimed {claim:.2f} ± {claim_error:.2f}.",
        )
    if gap + 2 * noise > CLEARING_GAP:
        return "inconclusive", f"{figures}: the claimed {claim:.2f} may be a nat or more too low."
    if -gap > CLEARING_GAP + 2 * noise:
        return "inconclusive", (
            f"{figures}, {-gap:.1f} nats below the claimed {claim:.2f}. Either the claim is too "
            "high, or annealing missed a mode."
        )
    return "consistent", f"{figures}, in agreement with the claimed {claim:.2f}."


def judge(
    found: float, error: float, claim: float | None, claim_error: float, shares: Shares
) -> tuple[Verdict, list[str], str | None]:
    """The verdict, its reasons and the remedy."""
    verdict: Verdict = "inconclusive"
    reason = f"There is no log Z to test. Annealing gives {found:.2f} ± {error:.2f}, or more."
    if claim is not None:
        verdict, reason = judge_log_z(found, error, claim, claim_error)
    reasons, noise = [reason], sum(shares.model_errors) / 2
    if shares.chains is not None and error <= MAX_ERROR:
        counting = sum(math.sqrt(share / shares.chain_count) for share in shares.model) / 2
        apart = _distance(shares.chains, shares.model)
        if apart > MAX_CHAIN_SHARE_ERROR + 2 * math.hypot(noise, counting):
            verdict = "unreliable"
            reasons.append(
                f"{apart:.0%} of the training chains are in other clusters than the model's mass, "
                "so they were out of equilibrium and the gradient was wrong."
            )
    if _distance(shares.data, shares.model) > NOTABLE_SHARE_ERROR + 2 * noise:
        excess = [model - data for model, data in zip(shares.model, shares.data, strict=True)]
        worst = excess.index(max(excess))
        reasons.append(
            f"The model puts {shares.model[worst]:.0%} of its mass on cluster {worst + 1}, which "
            f"holds {shares.data[worst]:.0%} of the data: its samples have the wrong shares."
        )
    if (drift := _distance(shares.data, shares.drifted)) > NOTABLE_SHARE_ERROR:
        reasons.append(f"Of chains started at data rows, {drift:.0%} drifted to other clusters.")
    remedies: dict[Verdict, str | None] = {
        "consistent": None,
        "unreliable": "Do not use this model's likelihoods or shares. Train again by PTT, with "
        "centre, shrink and step_cap on, and a lower --lr or more --rounds.",
        "inconclusive": "Audit again with more work: `ptt-dist audit` with a larger --effort.",
    }
    if claim is None and verdict == "inconclusive":
        return (
            verdict,
            reasons,
            "`evaluate` builds a ladder for a run; a file needs --claimed-log-z.",
        )
    return verdict, reasons, remedies[verdict]
