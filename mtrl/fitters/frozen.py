"""Ridge heads on features that do not change: line 9 of Algorithm 2."""

from mtrl.core import ranks
from mtrl.core.batches import Labels, Pairs
from mtrl.core.errors import check_float
from mtrl.core.features import FeatureMap
from mtrl.core.protocols import Fit
from mtrl.fitters.caution import caution_matrix
from mtrl.fitters.heads import HeadSolver


def check_ridge(name: str, ridge: float | str) -> float | None:
    """A ridge as `HeadSolver` takes it."""
    return None if ridge == "auto" else check_float(f"{name} (a number, or auto)", ridge)


class Frozen:
    """Leaves the features as they are, buffers included, and solves for the heads.

    Args:
        ridge: λ on the summed loss, or "auto" to shrink each task toward the fit of all tasks by
            marginal likelihood.
        caution: Subtract this many standard errors from Q, taken over all tasks' pairs together.
    """

    shards = True

    def __init__(self, ridge: float | str = "auto", caution: float = 0.0) -> None:
        self.ridge = check_ridge("ridge", ridge)
        self.caution = check_float("caution", caution)
        self._last: tuple[FeatureMap, Pairs, HeadSolver] | None = None

    def __call__(self, labels: Labels, previous: Fit, seed: int) -> Fit:
        features = previous.features
        pairs = labels.pairs
        # Reused pairs on shared features are factorised once for all levels.
        if self._last is None or self._last[:2] != (features, pairs):
            self._last = (features, pairs, HeadSolver(features(pairs.observations), pairs))
        solver = self._last[2]
        heads = solver.solve(labels.values, self.ridge)
        if not self.caution:
            return Fit(features, heads)
        noise = solver.errors(heads, labels.values, pairs.weights).mean()
        rows = ranks.count(len(pairs))
        largest = ranks.greatest(labels.values.abs().max())
        caution = caution_matrix(solver.system.pooled.gram, rows, noise, largest, self.caution)
        return Fit(features, heads, caution=caution)
