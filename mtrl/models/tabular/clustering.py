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
from mtrl.core.tails import compress, tails_of
from mtrl.linalg.distinct import distinct, fingerprints
from mtrl.linalg.sizes import by_chunks
from mtrl.models.tabular.cells import MAX_CELLS, StateAggregation, embed, nearest
from mtrl.models.tabular.config import TabularConfig

# The choices are made on about so many rows, and numbers, of the first tasks.
_ROWS = 12_000
_NUMBERS = 12_000_000
# Distinct observations of more numbers are told apart by so many random projections.
_PROJECTIONS = 32


@dataclass(frozen=True)
class _Cut:
    """One way to cut the sample: the `index [n]` of each row's cell among those of `cells`."""

    cells: StateAggregation
    index: Tensor


def find_cells(
    rows: Transitions,
    num_actions: int,
    config: TabularConfig,
    features: FeatureMap | None = None,
    affordable: int = 0,
) -> StateAggregation:
    """The cells of `rows`. Learned `features` compete with the raw input where that is noisy.

    Whoever explores on the cells never learns whether a column that they leave out matters. So
    clocks are kept while the distinct observations have at most `affordable` pairs.
    """
    tails = tails_of(rows.observations)
    before = compress(rows.observations, tails)
    if bool((before == rows.observations).all()):
        return _cluster(rows, num_actions, config, features, affordable)
    after = compress(rows.next_observations, tails)
    rows = replace(rows, observations=before, next_observations=after)
    cells = _cluster(rows, num_actions, config, features, affordable)
    cells.tails = tails
    return cells


def _cluster(
    rows: Transitions,
    num_actions: int,
    config: TabularConfig,
    features: FeatureMap | None,
    affordable: int,
) -> StateAggregation:
    limit = min(_ROWS, _NUMBERS // rows.observations[0].numel())
    sample = rows[rows.tasks.argsort(stable=True)[:limit]]
    sample = replace(
        sample,
        observations=sample.observations.float(),
        next_observations=sample.next_observations.float(),
    )
    judge = _Judge(sample, num_actions, len(rows), config)
    states = len(fingerprints(sample.observations).unique())
    kept = judge.relevant_columns(keep_clocks=states * num_actions <= affordable)
    metric = _metric(sample.observations.flatten(1), kept, config)
    if (cells := _exact(rows, metric, kept, config)) is not None:
        return cells
    targets = judge.targets(kept)
    cuts = list(judge.cuts(None, metric))
    if features is not None and len(kept) > config.narrow_columns:
        values = embed(features, sample.observations)
        every = torch.ones_like(values[0], dtype=torch.bool)
        cuts += judge.cuts(features, _metric(values, every, config))
    errors = [judge.error(cut.index, targets) for cut in cuts]
    # Rare states hardly change the error, so clear clusters win unless they hide much.
    margins = [config.cluster_margin if cut.cells.exact else config.tile_margin for cut in cuts]
    good = [c.cells for c, e, m in zip(cuts, errors, margins, strict=True) if e <= min(errors) + m]
    clear = [cells for cells in good if cells.exact]
    return _refit(max(clear, key=len) if clear else min(good, key=len), rows, config)


def no_cells(size: int, config: TabularConfig) -> StateAggregation:
    """Before any data, each distinct observation of `size` numbers will be a state."""
    metric = _mixing(size)
    return StateAggregation(None, metric, metric[:0], 1e-6, True, config.interpolation_dims)


class _Judge:
    """A `sample` of n rows, out of a `total`, on which cuts are compared."""

    def __init__(
        self, sample: Transitions, num_actions: int, total: int, config: TabularConfig
    ) -> None:
        self._rows = sample
        self._actions = num_actions
        self._config = config
        self._here = sample.observations.flatten(1)
        self._ahead = sample.next_observations.flatten(1)
        supported = max(total // (config.rows_per_pair * num_actions), 4)
        self._max_tiles = min(supported, config.max_tiles, len(sample))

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
        metric = _metric(self._here, kept, self._config)
        ahead = by_chunks(lambda part: part.double() @ metric, self._ahead)
        targets = [self._rows.rewards[:, None], self._rows.terminated[:, None].double(), ahead]
        return [each - each.mean(0) for each in targets if (each != each[0]).any()]

    def error(self, index: Tensor, targets: list[Tensor]) -> float:
        """The mean logarithm of the targets' leave-one-out errors, with rows in cells `index [n]`.

        A row is predicted by the others of its pair in all tasks, and then by those of its task.
        """
        pairs = index * self._actions + self._rows.actions
        task_pairs = distinct(pairs + self._rows.tasks * (int(pairs.max()) + 1))[1]
        logarithms = []
        for target in targets:
            pooled = target - _mean_of_others(target, pairs, self._config.pair_shrinkage)
            offsets = (
                _mean_of_others(pooled, task_pairs, pseudocount)
                for pseudocount in self._config.task_shrinkages
            )
            least = min(float((pooled - each).square().sum()) for each in offsets)
            error = least / target.square().sum()
            logarithms.append(float((error + self._config.error_floor).log()))
        return sum(logarithms) / max(len(logarithms), 1)

    def cuts(self, features: FeatureMap | None, metric: Tensor) -> Iterator[_Cut]:
        """Cuts into ever more cells, and at the counts where the points seem to form clusters."""
        config = self._config
        dims = config.interpolation_dims
        seen = embed(features, self._rows.observations)
        points = by_chunks(lambda part: part.double() @ metric, seen).float()
        chosen, radii = _farthest(points, min(max(len(points) // 8, 2), config.max_tiles))
        drops = radii[:-1] / radii[1:].clamp(min=1e-30)
        for count in (drops.topk(min(3, len(drops))).indices + 2).tolist():
            centres, index = _lloyd(points, points[chosen[:count]], 2)
            spread = _spread(points, centres, index, config.radius_quantile)
            centres, index = _lloyd(points, _merge(centres, spread), 2)
            if len(centres) > 1 and _stray_share(points, centres) <= config.max_stray_share:
                yield _Cut(
                    StateAggregation(features, metric, centres.double(), 0.0, True, dims), index
                )
        order = torch.randperm(len(points), generator=stream("tiles")).to(chosen.device)
        for count in {max(self._max_tiles >> halvings, 1) for halvings in range(5)}:
            centres, index = _lloyd(points, points[order[:count]], 2)
            yield _Cut(
                StateAggregation(features, metric, centres.double(), 0.0, False, dims), index
            )

    def _least_error(self, kept: Tensor, targets: list[Tensor]) -> float:
        first, index = distinct(fingerprints(self._here[:, kept]))
        if len(first) <= MAX_CELLS and _recur(index, self._rows.tasks, self._config):
            return self.error(index, targets)
        cuts = self.cuts(None, _metric(self._here, kept, self._config))
        return min(self.error(cut.index, targets) for cut in cuts)

    def _suspects(self, keep_clocks: bool) -> Tensor:
        """Columns that no action steers: those that tick evenly, and those that are redrawn."""
        config = self._config
        here = self._here
        ahead = self._ahead
        steps = ahead - here
        tick = steps.median(0).values
        even = (steps.sub_(tick).abs_() <= config.clock_tolerance * tick.abs()).count_nonzero(0)
        suspects = (tick != 0) & (even.double() / len(here) > config.clock_share)
        suspects &= not keep_clocks
        if here.shape[1] <= config.narrow_columns and len(here) > 50:
            actions = torch.nn.functional.one_hot(self._rows.actions, self._actions)
            inputs = torch.cat([here, actions], dim=1).double()
            outputs = ahead.double()
            left = outputs - inputs @ (torch.linalg.pinv(inputs) @ outputs)
            # A regression on p inputs explains about p / n of pure noise.
            share = config.noise_share - 3 * inputs.shape[1] / len(here)
            suspects |= left.var(0) > share * outputs.var(0)
        return suspects.nonzero()[:, 0]


def _mean_of_others(values: Tensor, groups: Tensor, pseudocount: float) -> Tensor:
    """Each row's `[n, J]` mean over the rest of its group and `pseudocount` rows of 0."""
    sums = values.new_zeros(int(groups.max()) + 1, values.shape[1]).index_add_(0, groups, values)
    return (sums[groups] - values) / (groups.bincount()[groups, None] - 1 + pseudocount)


def _recur(keys: Tensor, tasks: Tensor, config: TabularConfig) -> bool:
    """Whether observations with these `keys [n]` recur so often that there are finitely many.

    A step back returns to the very same point of a continuum too. So only a recurrence in another
    task counts or, where there are few tasks, one in another stretch of the rows.
    """
    first, index = distinct(keys)
    stretches = torch.arange(len(keys), device=keys.device) // min(max(len(keys) // 8, 1), 50)
    groups = tasks if len(tasks.unique()) >= 4 else stretches
    within_groups = len((groups * len(first) + index).unique())
    return len(first) <= max(config.max_distinct_share * within_groups, 1)


def _mixing(size: int) -> Tensor:
    """`[size, m]`, which keeps distinct vectors distinct."""
    if size <= _PROJECTIONS:
        return torch.eye(size, dtype=torch.float64)
    return torch.randn(size, _PROJECTIONS, generator=stream("cells"), dtype=torch.float64)


def _metric(values: Tensor, kept: Tensor, config: TabularConfig) -> Tensor:
    """`[n, m]`, for the `kept [n]` columns of `values [B, n]`.

    Many columns are taken to share a unit, as pixels do. Scaling each would magnify its noise.
    """
    deviations = by_chunks(lambda part: part.double().std(1, correction=0), values.T)
    if kept.sum() <= config.narrow_columns:
        scales = 1 / torch.where(values.amax(0) > values.amin(0), deviations, 1.0)
        return torch.nn.functional.one_hot(kept.nonzero()[:, 0], len(kept)).T * scales[:, None]
    with seeded_globally("cells"):
        rank = min(config.principal_components, *values.shape)
        directions = torch.pca_lowrank(values * kept, rank, niter=4)[2]
    return directions.double() * kept[:, None] / deviations.max().clamp(min=1e-30)


def _exact(
    rows: Transitions, metric: Tensor, kept: Tensor, config: TabularConfig
) -> StateAggregation | None:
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
    narrow = some.shape[1] <= config.narrow_columns
    whole = (some == some.round()).all() and (narrow or some.abs().max() <= 1)
    if len(first) > MAX_CELLS or not (whole or _recur(keys[: len(rows)], rows.tasks, config)):
        return None
    if not narrow:  # Principal components could merge rare states.
        metric = _mixing(len(kept)).to(metric.device) * kept[:, None]
    entered = first[first < len(rows)]
    left = first[first >= len(rows)] - len(rows)
    centres = torch.cat([states[0][entered], states[1][left]]).double() @ metric
    radius = 1e-6 * max(float(centres.abs().max()), 1e-30)
    return StateAggregation(None, metric, centres, radius, True, config.interpolation_dims)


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


def _spread(points: Tensor, centres: Tensor, index: Tensor, quantile: float) -> float:
    """A `quantile` of the points' distances from their centres."""
    return float((points - centres[index]).norm(dim=1).quantile(quantile))


def _merge(centres: Tensor, spread: float) -> Tensor:
    """Without those that are within `spread` of an earlier one, as they split one cluster."""
    return centres[~(torch.cdist(centres, centres) < spread).tril(-1).any(1)]


def _stray_share(points: Tensor, centres: Tensor) -> float:
    """The share of `points` in the middle third between their two nearest `centres`."""
    near, (first, second) = (each.T for each in torch.cdist(points, centres).topk(2, largest=False))
    between = (centres[first] - centres[second]).square().sum(1)
    return float((near[1] ** 2 - near[0] ** 2 < between / 3).double().mean())


def _refit(cells: StateAggregation, rows: Transitions, config: TabularConfig) -> StateAggregation:
    """`cells` refitted to all tasks, with further ones for the states that the sample lacked."""
    step = -(-len(rows) // ((10 if cells.exact else 2) * _ROWS))
    starts = cells.points(rows.observations[:: 10 * step])
    points = torch.cat([cells.points(rows.next_observations[::step]), starts]).float()
    centres, index = _lloyd(points, cells.centres.float(), 1)
    spreads = config.cluster_radius if cells.exact else config.tile_radius
    radius = spreads * _spread(points, centres, index, config.radius_quantile)
    far = (points - centres[index]).norm(dim=1)
    strays = points[far > radius]
    far = far[far > radius]
    while len(far) and far.max() > radius and len(centres) < min(len(cells) + 256, MAX_CELLS // 2):
        centres = torch.cat([centres, strays[far.argmax(), None]])
        far = far.minimum((strays - centres[-1]).norm(dim=1))
    centres, _ = _lloyd(points, centres, 1 if cells.exact else 4)
    return StateAggregation(
        cells.features,
        cells.metric,
        centres.double(),
        radius,
        cells.exact,
        cells.interpolation_dims,
    )
