"""How a target is unlike the sources, in plain words. That changes its bound, never its policy."""

from mtrl.models.linear.bases import stride
from mtrl.models.linear.belief import Belief
from mtrl.models.linear.prior import GROUPS, NEXT_STATE

_FEATURES = "The learned features miss what the target needs; it used the raw input instead."
_DYNAMICS = "The target's dynamics are unlike the sources'; it relied on its own queries."
_OUTCOMES = "The target's rewards or endings are unlike the sources'; it relied on its own."
# A residual's variance is averaged over this many pairs.
_TYPICAL_PAIRS = 200


def departures(belief: Belief) -> list[str]:
    """The ways in which the target more probably than not differs from all the sources."""
    hypotheses = belief.hypotheses
    if hypotheses.prior is None:
        return []
    config = hypotheses.config
    typical = hypotheses.bases.rows[:: stride(len(hypotheses.bases.rows), _TYPICAL_PAIRS)]
    notes = []
    counts = [float(next(iter(moments.values())).counts.sum()) for moments in belief.data]
    for group in GROUPS:
        if any(counts) and not counts[group]:
            continue  # Single decisions show no dynamics, so the posterior is still the prior.
        limit = config.dynamics_departure
        if group != NEXT_STATE:
            # What φ cannot express is noise in the sources, but a residual in repeated queries.
            limit = config.outcome_departure + float(hypotheses.prior.groups[group].noise.mean())
        unlike = 0.0
        uses_raw_input = 0.0
        for weight, component, _ in belief.posterior.mixtures[group]:
            family = component.family
            # The kernel's mean diagonal. The shared inputs are two states, each of variance 1.
            size = float((typical @ family.root).square().sum(-1).mean())
            if len(family.shared_variance):
                size += 2 * float(family.shared_variance.mean())
            if not family.informed or component.variance * size > limit:
                unlike += weight
            if not family.informed and family.root is not hypotheses.roots[0]:
                uses_raw_input += weight
        if unlike > 0.5:
            notes.append(_DYNAMICS if group == NEXT_STATE else _OUTCOMES)
        if uses_raw_input > config.raw_input_probability and hypotheses.bases.has_raw:
            notes.append(_FEATURES)
    return notes
