"""Finds the cells of some transitions: what to ignore in an observation, and how finely to cut it.

Each choice is made by the leave-one-out error with which a task, a cell and an action predict the
reward, the termination and the next observation.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.features import FeatureMap
from mtrl.core.seeding import seeded_globally, stream
from mtrl.linalg.distinct import distinct, fingerprints
from mtrl.linalg.sizes import by_chunks
from mtrl.models.tabular.cells import MAX_CELLS, Cells, embedded, nearest

# The choices are made on about so many rows, and numbers, of the first tasks.
_ROWS, _NUMBERS = 12_000, 12_000_000
# Up to the first width, each column is scaled on its own. A wider input keeps so many components.
_NARROW, _COMPONENTS = 16, 32
# A continuum is cut into at most so many cells, with at least so many rows for each pair.
_MAX_TILES, _ROWS_PER_PAIR = 512, 8
# More cells must lower the error by this share.
_GAIN = 0.02
# Clusters are states if at most this share of the points is in the middle third between two.
_STRAYS = 0.02


@dataclass(frozen=True)
class _Cut:
    """One way to cut the sample: the `index [n]` of each row's cell among those of `cells`."""

    cells: Cells
    index: Tensor


def find_cells(
    rows: Transitions, num_actions: int, features: FeatureMap | None = None, affordable: int = 0
) -> Cells:
    """The cells of `rows`. Learned `features` compete with the raw input where that is noisy.

    Whoever explores on the cells never learns whether a column that they leave out matters. So
    clocks are kept while the distinct observations have at most `affordable` pairs.
    """
    limit = min(_ROWS, _NUMBERS // rows.observations[0].numel())
    sample = rows[rows.tasks.argsort(stable=True)[:limit]]
    sample = replace(
        sample,
        observations=sample.observations.float(),
        next_observations=sample.next_observations.float(),
    )
    judge = _Judge(sample, num_actions, len(rows))
    states = len(fingerprints(sample.observations).unique())
    kept = judge.relevant_columns(keep_clocks=states * num_actions <= affordable)
    metric = _metric(sample.observations.flatten(1), kept)
    if (cells := _exact(rows, metric, kept)) is not None:
        return cells
    targets, cuts = judge.targets(kept), list(judge.cuts(None, metric))
    if features is not None and len(kept) > _NARROW:
        values = embedded(features, sample.observations)
        cuts += judge.cuts(features, _metric(values, torch.ones_like(values[0], dtype=torch.bool)))
    errors = [judge.error(cut.index, targets) for cut in cuts]
    # Rare states hardly change the error, so clear clusters win unless they hide much.
    margins = [10 * _GAIN if cut.cells.exact else _GAIN for cut in cuts]
    good = [c.cells for c, e, m in zip(cuts, errors, margins, strict=True) if e <= min(errors) + m]
    clear = [cells for cells in good if cells.exact]
    return _settled(max(clear, key=len) if clear else min(good, key=len), rows)


def no_cells(size: int) -> Cells:
    """Before any data, each distinct observation of `size` numbers will be a state."""
    metric = _mixing(size)
    return Cells(None, metric, metric[:0], 1e-6, True)


class _Judge:
    """A `sample` of n rows, out of a `total`, on which cuts are compared."""

    def __init__(self, sample: Transitions, num_actions: int, total: int) -> None:
        self._rows, self._actions = sample, num_actions
        self._here, self._ahead = (
            each.flatten(1) for each in (sample.observations, sample.next_observations)
        )
        self._most = min(max(total // (_ROWS_PER_PAIR * num_actions), 4), _MAX_TILES, len(sample))

    def relevant_columns(self, keep_clocks: bool) -> Tensor:
        """All columns `[D]`, but for clocks and noise that help to predict nothing else."""
        kept = torch.ones_like(self._here[0], dtype=torch.bool)
        for column in self._suspects(keep_clocks):
            fewer = kept.index_fill(0, column, False)
            if fewer.any():
                targets = self.targets(fewer)
                if self._least_error(fewer, targets) <= self._least_error(kept, targets):
                    kept = fewer
        return kept

    def targets(self, kept: Tensor) -> list[Tensor]:
        """Reward, termination and the next observation's `kept` columns, each as `[n, J]`."""
        metric = _metric(self._here, kept)
        ahead = by_chunks(lambda part: part.double() @ metric, self._ahead)
        found = [self._rows.rewards[:, None], self._rows.terminated[:, None].double(), ahead]
        return [each - each.mean(0) for each in found if (each != each[0]).any()]

    def error(self, index: Tensor, targets: list[Tensor]) -> float:
        """The mean logarithm of the targets' leave-one-out errors, with rows in cells `index [n]`.

        A row is predicted by the others of its pair in all tasks, and then by those of its task.
        """
        pairs = index * self._actions + self._rows.actions
        own = distinct(pairs + self._rows.tasks * (int(pairs.max()) + 1))[1]
        logarithms = []
        for target in targets:
            pooled = target - _mean_of_others(target, pairs, 0.1)
            left = (pooled - _mean_of_others(pooled, own, trust) for trust in (0.1, 3.0, 1e9))
            error = min(float(each.square().sum()) for each in left) / target.square().sum()
            logarithms.append(float((error + 1e-3).log()))
        return sum(logarithms) / max(len(logarithms), 1)

    def cuts(self, features: FeatureMap | None, metric: Tensor) -> Iterator[_Cut]:
        """Cuts into ever more cells, and at the counts where the points seem to form clusters."""
        seen = embedded(features, self._rows.observations)
        points = by_chunks(lambda part: part.double() @ metric, seen).float()
        chosen, radii = _farthest(points, min(max(len(points) // 8, 2), _MAX_TILES))
        drops = radii[:-1] / radii[1:].clamp(min=1e-30)
        for count in (drops.topk(min(3, len(drops))).indices + 2).tolist():
            centres, index = _lloyd(points, points[chosen[:count]], 2)
            centres, index = _lloyd(points, _merged(centres, _spread(points, centres, index)), 2)
            if _apart(points, centres):
                yield _Cut(Cells(features, metric, centres.double(), 0.0, True), index)
        order = torch.randperm(len(points), generator=stream("tiles")).to(chosen.device)
        for count in {max(self._most >> halvings, 1) for halvings in range(5)}:
            centres, index = _lloyd(points, points[order[:count]], 2)
            yield _Cut(Cells(features, metric, centres.double(), 0.0, False), index)

    def _least_error(self, kept: Tensor, targets: list[Tensor]) -> float:
        first, index = distinct(fingerprints(self._here[:, kept]))
        if len(first) <= MAX_CELLS and _recur(index, self._rows.tasks):
            return self.error(index, targets)
        cuts = self.cuts(None, _metric(self._here, kept))
        return min(self.error(cut.index, targets) for cut in cuts)

    def _suspects(self, keep_clocks: bool) -> Tensor:
        """Columns that no action steers: those that tick evenly, and those that are redrawn."""
        here, ahead = self._here, self._ahead
        steps = ahead - here
        tick = steps.median(0).values
        even = (steps.sub_(tick).abs_() <= 1e-2 * tick.abs()).count_nonzero(0)
        suspects = (tick != 0) & (even.double() / len(here) > 0.8)
        suspects &= not keep_clocks
        if here.shape[1] <= _NARROW and len(here) > 50:
            actions = torch.nn.functional.one_hot(self._rows.actions, self._actions)
            inputs, outputs = torch.cat([here, actions], dim=1).double(), ahead.double()
            left = outputs - inputs @ (torch.linalg.pinv(inputs) @ outputs)
            suspects |= left.var(0) > (0.98 - 3 * inputs.shape[1] / len(here)) * outputs.var(0)
        return suspects.nonzero()[:, 0]


def _mean_of_others(values: Tensor, groups: Tensor, trust: float) -> Tensor:
    """Each row's `[n, J]` mean over the rest of its group and `trust` rows of 0."""
    sums = values.new_zeros(int(groups.max()) + 1, values.shape[1]).index_add_(0, groups, values)
    return (sums[groups] - values) / (groups.bincount()[groups, None] - 1 + trust)


def _recur(keys: Tensor, tasks: Tensor) -> bool:
    """Whether observations with these `keys [n]` recur so often that there are finitely many.

    A step back returns to the very same point of a continuum too. So only a recurrence in another
    task counts or, where there are few tasks, one in another stretch of the rows.
    """
    first, index = distinct(keys)
    stretches = torch.arange(len(keys), device=keys.device) // min(max(len(keys) // 8, 1), 50)
    groups = tasks if len(tasks.unique()) >= 4 else stretches
    return len(first) <= max(0.75 * len((groups * len(first) + index).unique()), 1)


def _mixing(size: int) -> Tensor:
    """`[size, m]`, which keeps distinct vectors distinct."""
    if size <= _COMPONENTS:
        return torch.eye(size, dtype=torch.float64)
    return torch.randn(size, _COMPONENTS, generator=stream("cells"), dtype=torch.float64)


def _metric(values: Tensor, kept: Tensor) -> Tensor:
    """`[n, m]`, for the `kept [n]` columns of `values [B, n]`.

    Many columns are taken to share a unit, as pixels do. Scaling each would magnify its noise.
    """
    deviations = by_chunks(lambda part: part.double().std(1, correction=0), values.T)
    if kept.sum() <= _NARROW:
        scales = 1 / torch.where(values.amax(0) > values.amin(0), deviations, 1.0)
        return torch.nn.functional.one_hot(kept.nonzero()[:, 0], len(kept)).T * scales[:, None]
    with seeded_globally("cells"):
        directions = torch.pca_lowrank(values * kept, min(_COMPONENTS, *values.shape), niter=4)[2]
    return directions.double() * kept[:, None] / deviations.max().clamp(min=1e-30)


def _exact(rows: Transitions, metric: Tensor, kept: Tensor) -> Cells | None:
    """A cell for each distinct observation, if there are few and they repeat."""
    states = [each.flatten(1) for each in (rows.next_observations, rows.observations)]

    def keys_of(*sides: Tensor) -> Tensor:
        return torch.cat([by_chunks(lambda x: fingerprints(x[:, kept]), each) for each in sides])

    if len(keys_of(states[0][: 2 * MAX_CELLS]).unique()) > MAX_CELLS:
        return None
    keys = keys_of(*states)
    first = distinct(keys)[0].sort().values
    # Counts and categories are states, however few rows have shown them.
    some = states[0][:256, kept].float()
    whole = (some == some.round()).all() and (some.shape[1] <= _NARROW or some.abs().max() <= 1)
    if len(first) > MAX_CELLS or not (whole or _recur(keys[: len(rows)], rows.tasks)):
        return None
    if kept.sum() > _NARROW:  # Principal components could merge rare states.
        metric = _mixing(len(kept)).to(metric.device) * kept[:, None]
    entered, left = first[first < len(rows)], first[first >= len(rows)] - len(rows)
    centres = torch.cat([states[0][entered], states[1][left]]).double() @ metric
    return Cells(None, metric, centres, 1e-6 * max(float(centres.abs().max()), 1e-30), True)


def _farthest(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`count` rows, each the farthest from those before it, and the radius that is then left."""
    chosen, radii, squares = [0], [], points.square().sum(1)
    far = torch.full_like(squares, torch.inf)
    for _ in range(count):
        last = chosen[-1]
        far = far.minimum(torch.addmv(squares + squares[last], points, points[last], alpha=-2))
        radius, row = far.max(0)
        chosen.append(int(row))
        radii.append(radius.clamp(min=0).sqrt())
    return torch.tensor(chosen[:-1], device=points.device), torch.stack(radii)


def _lloyd(points: Tensor, centres: Tensor, passes: int) -> tuple[Tensor, Tensor]:
    """k-means from these `centres`: those that keep any point, and each point's `[n]`."""
    for _ in range(passes):
        index = nearest(points, centres).unique(return_inverse=True)[1]
        counts = index.bincount()[:, None]
        centres = (
            points.new_zeros(len(counts), points.shape[1]).index_add_(0, index, points) / counts
        )
    return centres, index


def _spread(points: Tensor, centres: Tensor, index: Tensor) -> float:
    """The distance from their own centre that few points exceed."""
    return float((points - centres[index]).norm(dim=1).quantile(0.95))


def _merged(centres: Tensor, spread: float) -> Tensor:
    """Without those that are within `spread` of an earlier one, as they split one cluster."""
    return centres[~(torch.cdist(centres, centres) < spread).tril(-1).any(1)]


def _apart(points: Tensor, centres: Tensor) -> bool:
    """Whether there is empty space between the cells of these `centres`."""
    if len(centres) < 2:
        return False
    near, (first, second) = (each.T for each in torch.cdist(points, centres).topk(2, largest=False))
    between = (centres[first] - centres[second]).square().sum(1)
    return bool((near[1] ** 2 - near[0] ** 2 < between / 3).double().mean() <= _STRAYS)


def _settled(cells: Cells, rows: Transitions) -> Cells:
    """`cells` refitted to all tasks, with further ones for the states that the sample lacked."""
    step = -(-len(rows) // ((10 if cells.exact else 2) * _ROWS))
    starts = cells.points(rows.observations[:: 10 * step])
    points = torch.cat([cells.points(rows.next_observations[::step]), starts]).float()
    centres, index = _lloyd(points, cells.centres.float(), 1)
    radius = (1.75 if cells.exact else 3) * _spread(points, centres, index)
    far = (points - centres[index]).norm(dim=1)
    strays, far = points[far > radius], far[far > radius]
    while len(far) and far.max() > radius and len(centres) < min(len(cells) + 256, MAX_CELLS // 2):
        centres = torch.cat([centres, strays[far.argmax(), None]])
        far = far.minimum((strays - centres[-1]).norm(dim=1))
    centres, _ = _lloyd(points, centres, 1 if cells.exact else 4)
    return Cells(cells.features, cells.metric, centres.double(), radius, cells.exact)
