"""The one loop behind source training, transfer and every baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from mtrl.core import ranks
from mtrl.core.batches import Labels
from mtrl.core.errors import DivergenceError
from mtrl.core.features import FeatureMap
from mtrl.core.protocols import DataSource, Fit, Fitter
from mtrl.core.reprs import brief
from mtrl.core.seeding import derive_seed
from mtrl.core.values import QFunction
from mtrl.fitters.heads import label_range


@dataclass(frozen=True)
class Level:
    """What backward induction found at level `number`."""

    number: int
    labels: Labels
    fit: Fit
    q: QFunction


@dataclass(frozen=True)
class Progress:
    """The checkpoint of Algorithm 1 after `step` levels or sweeps.

    Attributes:
        fit: The last fit, with its losses and its optimiser's state.
        levels: The source Q-functions that are known so far, which end at level H.
    """

    step: int
    fit: Fit
    levels: Sequence[QFunction]

    __repr__ = brief
    rehearsal = None

    @property
    def position(self) -> int:
        return self.step

    @property
    def figures(self) -> dict[str, float]:
        return {f"loss/source/{name}": value for name, value in self.fit.losses.items()}


def backward_induction(
    data: DataSource,
    fitter: Fitter,
    fit: Fit,
    *,
    clip: bool = False,
    seed: int = 0,
    features: Sequence[FeatureMap] | None = None,
    later: Sequence[QFunction] = (),
) -> Iterator[Level]:
    """Label, fit and maximise at each level from H down to 1.

    The comments give the lines of the paper's Algorithm 1 and, after the slash, Algorithm 2.

    Args:
        fit: What the fitter starts from.
        clip: Keep each V within the range of its labels, which stops runaway extrapolation.
        features: The fitter starts each level from these, in place of the previous level's.
        later: The last levels' Q-functions, if they are already known.
    """
    value = later[0] if later else None  # 1 / 1: V at H + 1 is 0
    for level in range(data.spec.horizon - len(later), 0, -1):  # 3 / 3
        labels = data.labels(level, value)  # 4-10 / 4-8: sample, query m times, average r + V(s′)
        if features is not None:
            fit = replace(fit, features=features[level - 1])
        try:
            fit = fitter(labels, fit, derive_seed(seed, "level", level))  # 11 / 9: least squares
        except DivergenceError as error:
            raise diverged(f"level {level}", error) from None
        assert fit.heads is not None
        if not ranks.total(fit.heads.sum()).isfinite():
            raise diverged(f"level {level}", "the heads are no longer finite")
        bounds = fit.bounds
        if clip and bounds is None:
            bounds = label_range(labels.pairs.tasks, labels.values[:, 0], data.num_tasks)
        heads = fit.heads[..., 0]
        value = QFunction(fit.features, heads, bounds, fit.caution)  # 12 / 10: max
        yield Level(level, labels, fit, value)


def diverged(where: str, cause: object) -> DivergenceError:
    return DivergenceError(
        f"Training diverged at {where}: {cause}. Lower fitter.optimizer.lr, or raise the ridge."
    )
