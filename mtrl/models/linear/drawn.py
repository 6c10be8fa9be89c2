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

# Up to the first number of distinct states are all anchors. Of more, the second number are taken.
_ALL_ANCHORS = 1024
_SOME_ANCHORS = 400


class Anchors:
    """The S anchors of each stage: the distinct `starts [B, ...]`, and typical observations.

    Attributes:
        initial: `[S]`, the start distribution.
    """

    def __init__(self, hypotheses: Mapping[int, Hypotheses], starts: Tensor) -> None:
        anchors = {}
        for stage, each in hypotheses.items():
            assert each.observations is not None
            first, _ = distinct(fingerprints(each.observations))
            kept = first if len(first) <= _ALL_ANCHORS else first[:_SOME_ANCHORS]
            anchors[stage] = each.observations[kept]
        with_starts = torch.cat([starts.to(anchors[1]), anchors[1]])
        first, index = distinct(fingerprints(with_starts))
        anchors[1] = with_starts[first]
        self.initial = index[: len(starts)].bincount(minlength=len(first)) / len(starts)
        self.stages = {
            stage: _Stage(each, anchors[stage], anchors.get(stage + 1, anchors[stage]))
            for stage, each in hypotheses.items()
        }


class _Stage:
    """A stage's S anchors `here`, and the cells around the S′ of the next stage, `ahead`.

    Attributes:
        states: The features of `here`.
        pool_cells: `[M]`, the cell that each transition of the pool entered.
        probes: `[S′, J]`, those of `ahead` less their mean. `regression [J, S′]` takes V to β.
    """

    def __init__(self, hypotheses: Hypotheses, here: Tensor, ahead: Tensor) -> None:
        prior = hypotheses.prior
        self.states = hypotheses.features(here)
        entered = hypotheses.features(ahead)
        self._metric = (prior.basis if prior else hypotheses.roots[0]).float()
        self._centres = self._points(entered)
        self.pool_cells = None
        if prior is not None:
            cells = self.cells(Features(prior.pool.states, entered.actions))
            self.pool_cells = cells[prior.pool.destinations]
        probes = entered.of_states().double() @ hypotheses.probes
        probes = probes - probes.mean(0)
        scales = (1 / probes.norm(dim=0).clamp(min=1e-6)).diag()
        inverse = ridge_inverse(probes.T @ probes, scales, hypotheses.config.probe_ridge)
        self.probes = probes.float()
        self.regression = (inverse @ probes.T).float()

    def cells(self, states: Features) -> Tensor:
        """The nearest `[B]` of `ahead`."""
        parts = self._points(states).split(4096)
        return torch.cat([torch.cdist(part, self._centres).argmin(1) for part in parts])

    def _points(self, states: Features) -> Tensor:
        return states.of_states()[:, : len(self._metric)] @ self._metric


class DrawnModels:
    """K models of the stage with this `number`, at its S anchors and A actions.

    Attributes:
        states: The features of the anchors.
        rewards: `[S, A, 1, K]`.
    """

    def __init__(self, stage: _Stage, backup: ExpectedBackup, number: int) -> None:
        self._stage = stage
        self.states = stage.states
        belief = backup.belief
        hypotheses = belief.hypotheses
        draws = hypotheses.config.posterior_draws
        size = len(self.states.values)
        weights = belief.posterior.sample(draws, stream("regret", number))
        pairs = self.states.actions.pairs(size, weights[REWARD].device)
        inputs = belief.expected_inputs(self.states, *pairs)

        rewards = inputs.times(weights[REWARD]).view(size, -1, draws)
        if departures(belief):
            rewards = rewards + _draw_residuals(belief, self.states, stream("misfit", number))
        # Rewards are held to the range that was seen, as they are in the plan.
        rewards = (rewards * hypotheses.units[REWARD]).clamp(*backup.seen_rewards.aminmax())
        self.rewards = rewards[:, :, None].float()

        mean_first = [belief.posterior.mean(TERMINATION), weights[TERMINATION][:, 0]]
        termination = inputs.times(torch.cat(mean_first, dim=1)) * hypotheses.units[TERMINATION]
        termination = termination.clamp(0, 1).view(size, -1, 1, 1 + draws)
        self._termination_offsets = (termination[..., 1:] - termination[..., :1]).float()
        self._terminates = bool(termination.max() > hypotheses.config.min_termination)

        offsets = weights[NEXT_STATE].sub_(belief.posterior.mean(NEXT_STATE)[:, :, None])
        self._probe_offsets = offsets.permute(2, 0, 1).float().contiguous()
        row_cells = stage.cells(hypotheses.features(backup.rows.next_observations))
        kernel = backup.kernel(row_cells, stage.pool_cells, len(stage.probes))
        self._kernel = kernel.flatten(0, 1).float()

    def next_values(self, values: Tensor) -> Tensor:
        """The expected next value `[S, A, P, K]`, for P policies' `values [S′, P, K]`."""
        states = self.states
        flat = values.flatten(1)
        slopes = self._stage.regression @ flat
        # β / √R²: what the probes miss of V is taken to be as uncertain as what they explain.
        explained = (self._stage.probes @ slopes).square().sum(0)
        slopes *= ((flat - flat.mean(0)).square().sum(0) / explained.clamp(min=1e-30)).sqrt()
        by_draw = slopes.unflatten(1, values.shape[1:]).permute(2, 0, 1).contiguous()
        offsets = self._probe_offsets @ by_draw
        heads = self._kernel @ flat + offsets.permute(1, 2, 0).flatten(1)
        heads = heads.unflatten(0, (states.num_blocks, -1)).transpose(0, 1).flatten(1)
        expected: Tensor = (states.values @ heads).view(len(states.values), -1, *values.shape[1:])
        low, high = values.aminmax(dim=0)
        if self._terminates:
            expected -= self._termination_offsets * expected.mean(1, keepdim=True)
            low = low.clamp(max=0)
            high = high.clamp(min=0)
        return expected.clamp_(low, high)

    def next_occupancy(self, visits: Tensor) -> Tensor:
        """The visits `[S′, K]` that follow `visits [S, A, K]`, under the mean model."""
        states = self.states
        if states.num_blocks == 1:
            moments = states.values.flatten(0, 1).T @ visits.flatten(0, 1)
        else:
            moments = torch.einsum("sk,saj->akj", states.values, visits).flatten(0, 1)
        entered = (self._kernel.T @ moments).clamp(min=0)
        # A fitted kernel's rows may sum to over 1, which must not create visits.
        return entered * (visits.sum((0, 1)) / entered.sum(0).clamp(min=1e-30)).clamp(max=1)


def _draw_residuals(belief: Belief, states: Features, generator: torch.Generator) -> Tensor:
    """Draws `[S, A, K]` of the part of the reward that lies outside the span of the features.

    The belief takes that part for noise. So what noise a target has beyond the sources' is drawn
    here as a reward of each pair, less its fit by the features. One-hot features leave nothing.
    """
    hypotheses = belief.hypotheses
    draws = hypotheses.config.posterior_draws
    mixture = belief.posterior.mixtures[REWARD]
    noise = torch.stack([each.weight * each.component.noise for each in mixture]).sum(0)
    excess = (noise - hypotheses.source_prior.groups[REWARD].noise).clamp(min=0)
    rows = states.values.flatten(0, -2).double()
    white = torch.randn(len(rows), len(excess) * draws, generator=generator).to(rows)
    inverse = ridge_inverse(rows.T @ rows, hypotheses.widest, hypotheses.config.projection_ridge)
    white -= rows @ (inverse @ (rows.T @ white))
    return white.view(len(states.values), -1, draws) * excess.sqrt()[:, None]
