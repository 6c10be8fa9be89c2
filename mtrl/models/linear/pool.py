"""Source transitions with their copies merged. They stand for the distribution of next states."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mtrl.core.actions import Discrete
from mtrl.core.features import Features
from mtrl.core.seeding import stream
from mtrl.linalg.distinct import distinct
from mtrl.linalg.regression import Inputs
from mtrl.models.linear.bases import inputs_of

# The pools of all stages hold about this many transitions, and each this many features of states.
_MAX_ROWS = 40_000
_MAX_NUMBERS = 5_000_000
_MIN_ROWS = 2000


@dataclass(frozen=True, eq=False)
class TransitionPool:
    """M transitions between S distinct states.

    Attributes:
        states: The states' features, `[S, m]` or `[S, A, m]`.
        origins: `[M]`, the state that each transition left.
        actions: `[M]`.
        destinations: `[M]`, the state that it entered.
        counts: `[M]`, how often the sources showed it.
        residuals: `[M, 2]`, its reward and termination less what its tasks' models predict.
        weight_slopes: `[M, r]`. Its importance weight is 1 + slopes·c, for a task whose dynamics
            have the factors c.
        legal: `[S, A]`, the actions that each state allows, unless all do.
    """

    states: Tensor
    origins: Tensor
    actions: Tensor
    destinations: Tensor
    counts: Tensor
    residuals: Tensor
    weight_slopes: Tensor
    legal: Tensor | None = None

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, index: Tensor | slice) -> "TransitionPool":
        names = vars(self).keys() - {"states", "legal"}
        return replace(self, **{name: getattr(self, name)[index] for name in names})

    def inputs(self, actions: Discrete, shared_basis: Tensor | None = None) -> Inputs:
        """See `inputs_of`."""
        states = Features(self.states, actions)
        origins = states[self.origins]
        entered = origins if shared_basis is None else states[self.destinations]
        return inputs_of(origins, self.actions, entered.of_states(), shared_basis)

    def chunks(self) -> list[slice]:
        """Ranges of rows that are few enough to be written out."""
        return [slice(start, start + 8192) for start in range(0, len(self), 8192)]

    def merge_duplicates(self) -> "TransitionPool":
        """Each transition once, ordered by action, with the mean residuals and slopes."""
        key = (self.actions * len(self.states) + self.origins) * len(self.states)
        first, index = distinct(key + self.destinations)
        ones = torch.ones_like(self.residuals[:, :1])
        columns = torch.cat([ones, self.residuals, self.weight_slopes], dim=1)
        sums = columns.new_zeros(len(first), columns.shape[1])
        sums.index_add_(0, index, columns * self.counts[:, None])
        means = sums[:, 1:] / sums[:, :1]
        residuals, slopes = means.tensor_split([self.residuals.shape[1]], dim=1)
        return replace(self[first], counts=sums[:, 0], residuals=residuals, weight_slopes=slopes)

    def subsample(self, share: float) -> "TransitionPool":
        """A random part, with this `share` of the rows that all pools may hold."""
        size = share * _MAX_ROWS
        if self.states.numel() > _MAX_NUMBERS:
            size = min(size, _MAX_NUMBERS / 2 / self.states[0].numel())
        order = torch.randperm(len(self), generator=stream("pool")).to(self.actions.device)
        # The order by action is kept, as it makes each block's rows one slice.
        kept = self[order[: max(int(size), _MIN_ROWS)].sort().values]
        used, index = torch.stack([kept.origins, kept.destinations]).unique(return_inverse=True)
        return replace(
            kept,
            states=self.states[used],
            origins=index[0],
            destinations=index[1],
            legal=None if self.legal is None else self.legal[used],
        )
