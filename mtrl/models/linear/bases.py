"""The inputs in which a task's model is linear: φ, a constant and the raw input."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from mtrl.core.features import FeatureMap, Features
from mtrl.core.seeding import seeded_globally, stream
from mtrl.linalg.regression import Inputs
from mtrl.linalg.sizes import spaced
from mtrl.linalg.spectra import eigen, second_moment
from mtrl.models.linear.config import LinearConfig
from mtrl.representations.linear import RawInput

# A wider raw input is reduced to this many principal components. A sparse one, such as a one-hot
# state, would lose most by that, and may be wider.
_COMPONENTS = 256
_MAX_DENSE = 640
_MAX_SPARSE = 1024
_SPARSE_SHARE = 0.02
# Features of pairs give each action its own columns of the input, which grows as A², up to this A.
_MOST_COPIES = 32


def with_skip(features: FeatureMap, observations: Tensor) -> FeatureMap:
    """`features` with a skip connection for inputs like `observations [S, ...]`.

    A wide input is reduced to its principal components. Features that are the raw input already
    only gain a constant.
    """
    raw = isinstance(features.module, RawInput)
    observations = spaced(observations, 4000)
    size = observations[0].numel()
    one = features(observations[:1])
    features = replace(features, tied=features.copies(one) > _MOST_COPIES)
    copies = features.copies(one)
    sparse = observations.count_nonzero() < _SPARSE_SHARE * observations.numel()
    projection = None
    if size * copies > (_MAX_SPARSE if sparse else _MAX_DENSE):
        inputs = features(observations).values if raw else features.inputs(observations).flatten(1)
        with seeded_globally("principal components"):
            size = min(max(_COMPONENTS // copies, 1), *inputs.shape)
            projection = torch.pca_lowrank(inputs, size)[2]
    if raw:
        return replace(features, mix=projection, skip=0)
    return replace(features, skip=size, projection=projection)


@dataclass(frozen=True, eq=False)
class Bases:
    """Roots T `[k, m]` of prior covariances over the weights of features with a skip connection.

    Each centres some of the features and scales them to a total variance of 1, beside a constant.

    Attributes:
        rows: `[n, k]`, the features of typical pairs.
        learned: The features begin with this many columns of φ.
        narrow: φ and the constant take this many.
    """

    rows: Tensor
    learned: int
    narrow: int

    @classmethod
    def of(cls, features: FeatureMap, states: Features) -> "Bases":
        assert features.skip is not None
        copies = features.copies(states)
        narrow = states.width - features.skip * copies
        return cls(states.values.flatten(0, -2).double(), narrow - copies, narrow)

    @property
    def has_raw(self) -> bool:
        return self.narrow < self.rows.shape[1]

    @property
    def constant(self) -> Tensor:
        """The weights `[k, 1]` whose value is 1 at every pair."""
        constant = self.rows.new_zeros(self.rows.shape[1], 1)
        constant[self.learned : self.narrow] = 1.0
        return constant

    def root(self, raw: bool) -> Tensor:
        """Of φ, and of the `raw` input too."""
        parts = [self._standardize(0, self.learned)]
        if raw and self.has_raw:
            parts = [part / 2**0.5 for part in (*parts, self._standardize(self.narrow, None))]
        return self._with_constant(torch.cat(parts, dim=1))

    def principal_root(self, min_gap: float) -> Tensor | None:
        """Of the input's principal components before the clearest gap in its spectrum, if any."""
        start, stop = (self.narrow, None) if self.has_raw else (0, self.learned)
        part = self._standardize(start, stop)
        values, vectors = eigen(part.T @ self.moment @ part)
        vectors = vectors[:, values > 0].flip(1)
        values = values[values > 0].flip(0)
        # log(λᵢ / λᵢ₊₁), times the share of the variance that a cut after i would remove.
        gaps = (values[:-1] / values[1:]).log() * (1 - values.cumsum(0)[:-1])
        if not len(gaps) or gaps.max() < min_gap:
            return None
        kept = int(gaps.argmax()) + 1
        return self._with_constant(part @ vectors[:, :kept] / values[:kept].sum().sqrt())

    def probes(self, root: Tensor, count: int) -> Tensor:
        """Fixed random linear functions `[k, count]` within the span of `root`."""
        mix = torch.randn(root.shape[1] - 1, count, generator=stream("probes", count))
        varies = self.rows.amax(0) > self.rows.amin(0)
        return (root[:, 1:] @ mix.to(root)) * (varies[:, None] + self.constant)

    @cached_property
    def moment(self) -> Tensor:
        """The second moment `[k, k]` of the `rows`."""
        return second_moment(self.rows)

    @cached_property
    def _spread(self) -> tuple[Tensor, Tensor]:
        """Each feature's variance and mean. Two passes are several times faster than `var_mean`."""
        mean = self.rows.mean(0)
        return (self.rows - mean).square_().mean(0), mean

    def _with_constant(self, part: Tensor) -> Tensor:
        """The constant goes first, with the variance of a typical direction of `part`.

        For one-hot states the kernel is then the identity, so one pair's data never shifts
        another's reward. A shift of ε would raise V by H·ε for a policy that puts off the end.
        """
        typical = torch.linalg.matrix_norm(part.T @ self.moment @ part)
        return torch.cat([self.constant * (typical if typical > 1e-6 else 1), part], dim=1)

    def _standardize(self, start: int, stop: int | None) -> Tensor:
        """Weights that centre the features `start` to `stop`, and give them a total variance 1."""
        variance, mean = (each[start:stop] for each in self._spread)
        chosen = torch.eye(self.rows.shape[1]).to(mean)[:, start:stop]
        spread = variance.sum().sqrt()
        # Features that vary by rounding alone are constant.
        return (chosen - self.constant * mean) / (spread if spread > 1e-6 * mean.norm() else 1)


def inputs_of(states: Features, actions: Tensor, entered: Tensor, root: Tensor | None) -> Inputs:
    """The inputs of n transitions, whose next states have the features `entered [n, k]`.

    The shared inputs are the next state and the state itself, in the basis `root [m, m′]` of the
    first m features. With them, what entering a state pays is learned once for all ways in.
    """
    shared = entered[:, :0].double()
    if root is not None:
        ends = (entered, states.of_states())
        shared = torch.cat([each[:, : len(root)].double() @ root for each in ends], dim=1)
    values = states.chosen(actions).double()
    return Inputs(values, states.blocks(actions), states.num_blocks, shared)


def shows_dynamics(
    states: Tensor,
    before: Tensor,
    after: Tensor,
    terminated: Tensor,
    root: Tensor,
    config: LinearConfig,
) -> Tensor:
    """Which of n transitions show the dynamics: all but those that end where they began.

    Such a query was put to a terminal state, in which no episode can be. `before` and `after` are
    rows `[n]` of the features `states [S, k]`, which `root [k, m]` scales to a variance of 1.
    """
    steps = (states[after[terminated]] - states[before[terminated]]).double() @ root
    moved = steps.square().sum(1) > config.min_terminal_step
    return (~terminated).masked_scatter(terminated, moved)


def stride(count: int, most: int) -> int:
    """The step that takes at `most` so many of `count` items."""
    return -(-count // most)
