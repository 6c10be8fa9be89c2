"""The one verdict of every model, and the sentence that says what it rests on."""

from dataclasses import dataclass
from typing import Literal

from mtrl.core.belief import Assessment, Proof
from mtrl.rehearsal.bound import VOUCHING, Calibration

Verdict = Literal["good", "poor", "unsure"]

# Where no tolerance is set, a policy is good if its normalised gap is at most this.
DEFAULT_TOLERANCE = 0.1

_UNBOUNDED = (
    "Nothing bounds the gap in a continuum of states or actions; set transfer.goal, a key of "
    "transfer=online, to judge the policy by its own episodes."
)


@dataclass(frozen=True)
class Judgement:
    """What is claimed of a policy. `unlike` says that the sources do not explain its task."""

    verdict: Verdict | None = None
    reason: str | None = None
    gap_bound: float | None = None
    unlike: bool = False


def judge_gap(
    assessment: Assessment, calibration: Calibration | None, spent: int, tolerance: float | None
) -> Judgement:
    """By the bound on the gap after `spent` queries or episodes, if its assumptions have held."""
    unlike = not assessment.familiar
    if calibration is None and not assessment.unbounded:
        return Judgement(unlike=unlike)
    if doubts := [*assessment.doubts, *(calibration.doubts if calibration else ())]:
        return Judgement("unsure", f"{doubts[0]}.", unlike=unlike)
    if not spent:
        return Judgement("unsure", "No episode has ended yet; play at least one.", unlike=unlike)
    if calibration is None or assessment.regret is None:
        return Judgement("unsure", _UNBOUNDED, unlike=unlike)
    tolerance = tolerance or DEFAULT_TOLERANCE
    unlike = unlike or calibration.is_outlier(assessment.evidence, spent)
    bound = calibration.bound(assessment.regret, spent, familiar=not unlike)
    count = len(calibration.gaps)
    basis = f"{count} held-out sources that are like this target"
    remedy = "raise the budget"
    # While the rehearsal is under way there are no held-out sources, and no one reads the bound.
    if count and (unlike or count < VOUCHING):
        own = assessment.own_regret() if assessment.own_regret else assessment.regret
        bound = max(bound, calibration.own_bound(own))
        why = "it is unlike the sources" if unlike else f"only {count} sources were held out"
        basis = f"the target's own data, as {why}"
        remedy += ", or add sources like it" if unlike else f", or hold out {VOUCHING} sources"
    if bound <= tolerance:
        reason = f"The gap is at most {bound:.2g}, 9 times in 10, by {basis}."
        return Judgement("good", reason, bound, unlike)
    if calibration.is_poor(assessment.regret, not unlike, tolerance):
        reason = f"The gap exceeds {assessment.regret.low:.2g} in 9 of 10 drawn models; {remedy}."
        return Judgement("poor", reason, bound, unlike)
    reason = f"The gap may be {bound:.2g}, above the tolerance of {tolerance:g}, by {basis}"
    return Judgement("unsure", f"{reason}; {remedy}.", bound, unlike)


def judge_return(proof: Proof) -> Judgement:
    """By a frozen policy's own episodes, which needs no model to be right."""
    value_low, goal = proof.value_low, proof.goal
    if value_low is None:
        return Judgement(
            "unsure",
            f"No policy's returns were far enough above the goal of {goal:g} to prove it in the "
            f"episodes that were left, as any one might return {proof.floor:.4g}; raise "
            "transfer.episodes, or lower transfer.goal.",
        )
    claim = (
        f"The policy's {proof.episodes} episodes put its mean return at {value_low:.4g} or more, "
        f"9 times in 10, if none can return less than {proof.floor:.4g}"
    )
    if value_low >= goal:
        return Judgement("good", f"{claim}.")
    return Judgement("unsure", f"{claim}; raise transfer.episodes to prove {goal:g}.")
