"""How a target is unlike the sources, in plain words. That changes its bound, never its policy."""

from mtrl.models.linear.belief import Belief
from mtrl.models.linear.prior import NEXT_STATE

_FEATURES = "The learned features miss what the target needs; it used the raw input instead."
_DYNAMICS = "The target's dynamics are unlike the sources'; it relied on its own queries."
_OUTCOMES = "The target's rewards or endings are unlike the sources'; it relied on its own."
# A residual is remarkable from this variance. An outcome's spread is 1, as is a probe's noise.
_REMARKABLE = (0.5, 0.5, 3.0)


def departures(belief: Belief) -> list[str]:
    """The ways in which the target more probably than not differs from all the sources."""
    model, found = belief.hypotheses, []
    if model.prior is None:
        return []
    typical = model.bases.rows[:: -(-len(model.bases.rows) // 200)]
    for view, limit in enumerate(_REMARKABLE):
        unlike = raw = 0.0
        # What φ cannot express looks like noise in the sources, and like a residual under a design.
        misfit = 0.0 if view == NEXT_STATE else float(model.prior.views[view].noise.mean())
        for weight, rival, _ in belief.posterior.rivals(view):
            own = rival.rivals
            size = float((typical @ own.root).square().sum(-1).mean())
            size += 2 * float(own.shared.mean()) if len(own.shared) else 0.0
            if not own.informed or rival.variance * size > limit + misfit:
                unlike += weight
                raw += weight * (not own.informed and own.root is not model.roots[0])
        if unlike > 0.5:
            found.append(_DYNAMICS if view == NEXT_STATE else _OUTCOMES)
        if raw > 0.99 and model.bases.has_raw:
            found.append(_FEATURES)
    return found
