"""Models that are drawn from the belief, small enough to solve by backward induction.

They live on some hundreds of anchor states, each of which stands for the states that are nearest
to it. A draw j departs from the mean model by

    Q_j = r_j + γ·(P̄V − (e_j − ē)·V + (W_j − W̄)β),

where r, e and W are its reward, its termination and its expected probes of the next state, and β
is the regression of V on the probes.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from mtrl.core.features import Features
from mtrl.core.seeding import stream
from mtrl.linalg.distinct import distinct, fingerprints
from mtrl.linalg.regression import ridge_inverse
from mtrl.models.linear.backup import ExpectedBackup
from mtrl.models.linear.belief import Belief
from mtrl.models.linear.hypotheses import Hypotheses
from mtrl.models.linear.notes import departures
from mtrl.models.linear.prior import NEXT_STATE, REWARD, TERMINATION

_DRAWS = 32
# Up to the first number of distinct states are all anchors. Of more, so many are taken.
_ALL_ANCHORS, _SOME_ANCHORS = 1024, 400


class Anchors:
    """The S anchors of each stage: the distinct `starts [B, ...]`, and typical observations.

    Attributes:
        initial: `[S]`, the start distribution.
    """

    def __init__(self, models: Mapping[int, Hypotheses], starts: Tensor) -> None:
        self.observations = {}
        for stage, model in models.items():
            assert model.observations is not None
            typical = model.observations
            first, _ = distinct(fingerprints(typical))
            kept = first if len(first) <= _ALL_ANCHORS else first[:_SOME_ANCHORS]
            self.observations[stage] = typical[kept]
        both = torch.cat([starts.to(self.observations[1]), self.observations[1]])
        first, index = distinct(fingerprints(both))
        self.observations[1] = both[first]
        self.initial = index[: len(starts)].bincount(minlength=len(first)) / len(starts)
        self.stages = {
            h: _Stage(
                model, self.observations[h], self.observations.get(h + 1, self.observations[h])
            )
            for h, model in models.items()
        }


class _Stage:
    """A stage's anchors `here`, and the cells around those of the next stage, `ahead`.

    Attributes:
        states: The features of `here`.
        pooled: `[M]`, the cell that each transition of the pool entered.
        probes: `[S′, J]`, those of `ahead` less their mean. `regression [J, S′]` takes V to β.
    """

    def __init__(self, model: Hypotheses, here: Tensor, ahead: Tensor) -> None:
        self.states, entered = model.features(here), model.features(ahead)
        self._metric = (model.prior.basis if model.prior else model.roots[0]).float()
        self._centres, self.pooled = self._points(entered), None
        if model.prior is not None:
            pool = model.prior.pool
            self.pooled = self.cells(Features(pool.states, entered.actions))[pool.destinations]
        probes = entered.of_states().double() @ model.probes
        probes = probes - probes.mean(0)
        scales = (1 / probes.norm(dim=0).clamp(min=1e-6)).diag()
        self.probes = probes.float()
        self.regression = (ridge_inverse(probes.T @ probes, scales, 1e-2) @ probes.T).float()

    def cells(self, states: Features) -> Tensor:
        """The nearest `[B]` of `ahead`."""
        parts = self._points(states).split(4096)
        return torch.cat([torch.cdist(part, self._centres).argmin(1) for part in parts])

    def _points(self, states: Features) -> Tensor:
        return states.of_states()[:, : len(self._metric)] @ self._metric


class Drawn:
    """K models of one stage, at its S anchors and A actions.

    Attributes:
        rewards: `[S, A, 1, K]`.
    """

    def __init__(self, stage: _Stage, backup: ExpectedBackup, number: int) -> None:
        belief, rows, self._stage, self.states = backup.belief, backup.rows, stage, stage.states
        model, posterior, size = belief.hypotheses, belief.posterior, len(stage.states.values)
        paid, ends, moves = posterior.sample(_DRAWS, stream("regret", number))
        pairs = self.states.actions.pairs(size, paid.device)
        inputs = belief.expected_inputs(self.states, *pairs)
        ends = torch.cat([posterior.mean(TERMINATION), ends[:, 0]], dim=1)
        ending = (inputs.times(ends) * model.units[1]).clamp(0, 1).view(size, -1, 1, _DRAWS + 1)
        rewards = inputs.times(paid).view(size, -1, _DRAWS)
        if departures(belief):
            rewards = rewards + _inexpressible(belief, self.states, stream("misfit", number))
        # Rewards are held to the range that was seen, as they are in the plan.
        self.rewards = (rewards * model.units[0]).clamp(*backup.seen.aminmax())[:, :, None].float()
        self._ending = (ending[..., 1:] - ending[..., :1]).float()
        self._ends = bool(ending.max() > 0.05)
        moves -= posterior.mean(NEXT_STATE)[:, :, None]
        self._moves = moves.permute(2, 0, 1).float().contiguous()
        entered = stage.cells(model.features(rows.next_observations))
        self._kernel = backup.kernel(entered, stage.pooled, len(stage.probes)).flatten(0, 1).float()

    def ahead(self, values: Tensor) -> Tensor:
        """The expected next value `[S, A, P, K]`, for P policies' `values [S′, P, K]`."""
        stage, flat, states = self._stage, values.flatten(1), self.states
        slopes = stage.regression @ flat
        # What the probes miss of V is as uncertain as what they catch.
        caught = (stage.probes @ slopes).square().sum(0)
        slopes *= ((flat - flat.mean(0)).square().sum(0) / caught.clamp(min=1e-30)).sqrt()
        moved = self._moves @ slopes.unflatten(1, values.shape[1:]).permute(2, 0, 1)
        heads = self._kernel @ flat + moved.permute(1, 2, 0).flatten(1)
        heads = heads.unflatten(0, (states.num_blocks, -1)).transpose(0, 1).flatten(1)
        found: Tensor = (states.values @ heads).view(len(states.values), -1, *values.shape[1:])
        low, high = values.aminmax(dim=0)
        if self._ends:
            found -= self._ending * found.mean(1, keepdim=True)
            low, high = low.clamp(max=0), high.clamp(min=0)
        return found.clamp_(low, high)

    def entered(self, visits: Tensor) -> Tensor:
        """The visits `[S′, K]` that follow `visits [S, A, K]`, under the mean model."""
        states = self.states
        if states.num_blocks == 1:
            moments = states.values.flatten(0, 1).T @ visits.flatten(0, 1)
        else:
            moments = torch.einsum("sk,saj->akj", states.values, visits).flatten(0, 1)
        found = (self._kernel.T @ moments).clamp(min=0)
        # What the features smear must not add up to more visits than there were.
        return found * (visits.sum((0, 1)) / found.sum(0).clamp(min=1e-30)).clamp(max=1)


def _inexpressible(belief: Belief, states: Features, generator: torch.Generator) -> Tensor:
    """Draws `[S, A, K]` of the part of the reward that lies outside the span of the features.

    The belief takes that part for noise. So what noise a target has beyond the sources' is drawn
    here as a reward of each pair, less its fit by the features. One-hot features leave nothing.
    """
    model, rivals = belief.hypotheses, belief.posterior.rivals(REWARD)
    assert model.prior is not None
    noise = torch.stack([w * own.level * own.rivals.noise for w, own, _ in rivals]).sum(0)
    excess = (noise - model.prior.views[REWARD].noise).clamp(min=0)
    rows = states.values.flatten(0, -2).double()
    white = torch.randn(len(rows), len(excess) * _DRAWS, generator=generator).to(rows)
    white -= rows @ (ridge_inverse(rows.T @ rows, model.widest, 1e-4) @ (rows.T @ white))
    return white.view(len(states.values), -1, _DRAWS) * excess.sqrt()[:, None]
