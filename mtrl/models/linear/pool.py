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

# The pools of all levels hold about this many transitions, and each this many features of states.
_MAX_ROWS = 40_000
_MAX_NUMBERS = 5_000_000


@dataclass(frozen=True, eq=False)
class Pool:
    """M distinct transitions between S distinct states.

    Attributes:
        states: The states' features, `[S, m]` or `[S, A, m]`.
        origins: `[M]`, the state that each transition left.
        actions: `[M]`.
        destinations: `[M]`, the state that it entered.
        counts: `[M]`, how often the sources showed it.
        misfit: `[M, 2]`, its reward and termination less what its own tasks' models predict.
        tilt: `[M, r]`. A task whose dynamics have the factors c shows it 1 + tilt·c times as often.
        legal: `[S, A]`, the actions that each state allows, unless all do.
    """

    states: Tensor
    origins: Tensor
    actions: Tensor
    destinations: Tensor
    counts: Tensor
    misfit: Tensor
    tilt: Tensor
    legal: Tensor | None = None

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, index: Tensor | slice) -> "Pool":
        names = vars(self).keys() - {"states", "legal"}
        return replace(self, **{name: getattr(self, name)[index] for name in names})

    def inputs(self, actions: Discrete, shared_basis: Tensor | None = None) -> Inputs:
        """See `inputs_of`."""
        states = Features(self.states, actions)
        left = states[self.origins]
        entered = left if shared_basis is None else states[self.destinations]
        return inputs_of(left, self.actions, entered.of_states(), shared_basis)

    def chunks(self) -> list[slice]:
        """Ranges of rows that are few enough to be written out."""
        return [slice(start, start + 8192) for start in range(0, len(self), 8192)]

    def merged(self) -> "Pool":
        """Each transition once, with the mean misfit and tilt of its copies."""
        key = (self.actions * len(self.states) + self.origins) * len(self.states)
        first, index = distinct(key + self.destinations)
        columns = torch.cat([torch.ones_like(self.misfit[:, :1]), self.misfit, self.tilt], dim=1)
        sums = columns.new_zeros(len(first), columns.shape[1])
        sums.index_add_(0, index, columns * self.counts[:, None])
        misfit, tilt = (sums[:, 1:] / sums[:, :1]).tensor_split([self.misfit.shape[1]], dim=1)
        return replace(self[first], counts=sums[:, 0], misfit=misfit, tilt=tilt)

    def thinned(self, share: float) -> "Pool":
        """A random part with this `share` of the rows that pools may hold, but at least 2,000."""
        order = torch.randperm(len(self), generator=stream("pool")).to(self.actions.device)
        numbers = self.states[0].numel()
        size = (
            len(self) if len(self.states) * numbers <= _MAX_NUMBERS else _MAX_NUMBERS / 2 / numbers
        )
        # The order of `merged`, by action, makes each block's rows one slice.
        kept = self[order[: max(int(min(size, share * _MAX_ROWS)), 2000)].sort().values]
        used, index = torch.stack([kept.origins, kept.destinations]).unique(return_inverse=True)
        states, legal = self.states[used], None if self.legal is None else self.legal[used]
        return replace(kept, states=states, origins=index[0], destinations=index[1], legal=legal)
