"""A distribution over one task's model: its reward, its termination and its next state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError
from mtrl.core.features import Features
from mtrl.core.policy import checked_observations
from mtrl.linalg.regression import Gram, Inputs, Moments, ridge_inverse
from mtrl.models.linear.bases import shows_dynamics
from mtrl.models.linear.components import block_covariance, by_spectrum
from mtrl.models.linear.hypotheses import Hypotheses
from mtrl.models.linear.posterior import Posterior
from mtrl.models.linear.prior import COLUMNS, GROUPS, NEXT_STATE

_CHUNK = 4096


@dataclass(frozen=True, eq=False, repr=False)
class Belief:
    """The posterior over a task's model, held as sufficient statistics. `Bayes.belief` makes one.

    The model has 2 + J outputs at each pair: the expected reward, the probability of termination,
    and the expected `probes` of the next state. Reward and termination depend on the state that
    is entered too. Where no `next_observations` are given, its expected features stand in.

    Attributes:
        data: The moments of each group of outputs. See `Posterior`.
        entered: XᵀWψ(s′) as `[C, k, q / 2]`, for the shared inputs ψ of the next state. Its keys
            and the rows' weights W are those of the next state's `data`.
        guess: See `Posterior`.

    Example:
        >>> import mtrl
        >>> from mtrl.envs import LinearMDP
        >>> from mtrl.methods import Bayes
        >>> from mtrl.representations import Linear
        >>> env = LinearMDP(num_sources=20, num_targets=1, input_dim=20)
        >>> trainer = mtrl.Trainer(Linear((5,), 4, dim=5))
        >>> knowledge = trainer.fit(mtrl.Tasks(env, range(20)), samples=200)
        >>> (solution,) = trainer.transfer(mtrl.Tasks(env, [20], purpose="target"), budget=30)
        >>> before = Bayes().belief(knowledge, torch.eye(5))
        >>> after = before.condition(solution.data.transitions(1))
        >>> pairs = (torch.eye(5), torch.zeros(5, dtype=torch.int64))
        >>> bool((after.variance(*pairs)[:, 0] < before.variance(*pairs)[:, 0]).all())
        True
    """

    hypotheses: Hypotheses
    data: Sequence[Mapping[bool, Moments]]
    entered: Mapping[bool, Tensor]
    guess: tuple[Tensor, Tensor] | None = None

    @classmethod
    def before_data(cls, hypotheses: Hypotheses) -> "Belief":
        return _summarize(hypotheses, Transitions.none(hypotheses.states.values))

    def condition(self, transitions: Transitions) -> "Belief":
        """The belief after these transitions of the task as well, in any order."""
        if len(transitions.tasks.unique()) > 1:
            raise InputError("A belief is about one task, but these transitions are of several.")
        if not transitions.rewards.isfinite().all():
            raise InputError("The rewards contain NaN or infinity.")
        space = self.hypotheses.features.actions
        device = self.hypotheses.units.device
        belief = self
        for start in range(0, len(transitions), _CHUNK):
            rows = transitions[start : start + _CHUNK]
            rows = replace(
                rows,
                observations=self._states(rows.observations).values,
                actions=space.checked(rows.actions, len(rows.observations)).to(device),
                rewards=rows.rewards.to(device),
                next_observations=self._states(rows.next_observations).values,
                terminated=rows.terminated.to(device),
            )
            new = _summarize(self.hypotheses, rows)
            pairs = zip(belief.data, new.data, strict=True)
            data = [{key: old[key] + added[key] for key in old} for old, added in pairs]
            entered = {key: belief.entered[key] + value for key, value in new.entered.items()}
            belief = replace(self, data=data, entered=entered)
        return belief

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior(self.hypotheses.groups, self.data, self.hypotheses.config, self.guess)

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of the transitions so far."""
        return self.posterior.log_evidence - self._count * float(self.hypotheses.units.log().sum())

    @property
    def outcome_evidence(self) -> float:
        """That of the rewards and terminations, which every prior measures alike, unlike probes."""
        jacobian = self._count * float(self.hypotheses.units[:NEXT_STATE].log().sum())
        return sum(self.posterior.group_evidence[:NEXT_STATE]) - jacobian

    @property
    def _count(self) -> float:
        return float(next(iter(self.data[0].values())).counts.sum())

    def probes(self, observations: Tensor) -> Tensor:
        """The J functions of a state, `[B, J]`, whose expectations are the last outputs."""
        return self._states(observations).of_states().double() @ self.hypotheses.probes

    def mean(
        self, observations: Tensor, actions: Tensor, next_observations: Tensor | None = None
    ) -> Tensor:
        """The posterior mean `[B, 2 + J]` at `observations [B, ...]` and `actions [B]`."""
        inputs = self._inputs(observations, actions, next_observations)
        return self._in_units([inputs.times(self.posterior.mean(group)) for group in GROUPS])

    def variance(
        self, observations: Tensor, actions: Tensor, next_observations: Tensor | None = None
    ) -> Tensor:
        """The posterior variance `[B, 2 + J]` of those outputs, without the noise of one answer."""
        inputs = self._inputs(observations, actions, next_observations)
        posterior = self.posterior
        deviations = []
        for group in GROUPS:
            blocks = block_covariance(posterior.mixtures[group])
            variance = (inputs.times(blocks.flatten(0, 1)) * inputs.values).sum(1, keepdim=True)
            mean = posterior.mean(group)
            for choice, weight in enumerate(posterior.weights.tolist()):
                choice_mean, root = posterior.gaussian(group, choice)
                spread = inputs.times(torch.cat([(choice_mean - mean)[:, :, None], root], dim=2))
                variance = variance + weight * spread.square().sum(2)
            deviations.append(variance.clamp(min=0).sqrt())
        return self._in_units(deviations).square()

    def sample(
        self,
        observations: Tensor,
        actions: Tensor,
        next_observations: Tensor | None = None,
        *,
        count: int = 1,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """The outputs `[count, B, 2 + J]` of models that are drawn from the posterior."""
        inputs = self._inputs(observations, actions, next_observations)
        drawn = self.posterior.sample(count, generator)
        return self._in_units([inputs.times(weights).permute(2, 0, 1) for weights in drawn])

    def probability(self, view: int) -> float:
        """That the sources' mean and factors apply to reward (0), termination (1) or dynamics."""
        return sum(each.weight for each in self.posterior.mixtures[view] if each.component.informed)

    def expectation(self, means: Mapping[bool, Tensor], moments: Mapping[bool, Tensor]) -> Tensor:
        """The weights `[C, k, K]` that predict any K labels of a transition from its pair.

        Each mixture component of the next state corrects its prior mean by the target's labels y,
        as a Gaussian process does: w = m + (XᵀX + prior precision)⁻¹(Xᵀy − XᵀXm).

        Args:
            means: m, `[C, k, K]`, for the informed components and for the others.
            moments: Xᵀy for each, with the rows weighted as in `data`.
        """
        data = self.data[NEXT_STATE]
        errors = {
            informed: moments[informed] - data[informed].gram.matrix @ means[informed]
            for informed in self.kinds
        }
        parts = []
        for alike in by_spectrum(self.posterior.mixtures[NEXT_STATE]):
            informed = alike[0].component.informed
            vectors = alike[0].component.regression.vectors
            gains = torch.stack([each.weight * each.component.gains for each in alike]).sum(0)
            shift = vectors @ (gains[:, :, None] * (vectors.mT @ errors[informed]))
            parts.append(sum(each.weight for each in alike) * means[informed] + shift)
        return torch.stack(parts).sum(0)

    @cached_property
    def kinds(self) -> set[bool]:
        """The values of `informed` in the next state's mixture."""
        return {each.component.informed for each in self.posterior.mixtures[NEXT_STATE]}

    @cached_property
    def pool_weights(self) -> Tensor:
        """counts·(1 + slopes·c), `[M]`: how often the task would show each pooled transition.

        c is the mean of the dynamics' factors under the informed components. A negative weight
        would be a negative probability, on which a plan could loop for profit.
        """
        pool = self.hypotheses.source_prior.pool
        parts = [
            weight * factors if component.informed else torch.zeros_like(factors)
            for weight, component, factors in self.posterior.mixtures[NEXT_STATE]
        ]
        total = torch.stack(parts).sum(0)
        slopes = pool.weight_slopes[:, : len(total)].double()
        importance = 1 + slopes @ total / (self.probability(NEXT_STATE) or 1)
        return pool.counts * importance.clamp(min=self.hypotheses.config.min_pool_weight)

    def pool_mean(self, labels: Tensor) -> Tensor:
        """The fit `[C, k, K]` of `labels [M, K]` of the pool, under `pool_weights`."""
        weights = self.pool_weights
        centre = weights @ labels / weights.sum()
        return self.pool_fit(self._weighted_pool.moments(labels - centre), centre)

    def pool_fit(self, moments: Tensor, centre: Tensor) -> Tensor:
        """The same from the labels' mean `centre [K]`, and the `moments [C, m, K]` of the rest.

        The ridge shrinks toward that mean, so that a constant reward changes no policy.
        """
        fitted = self.hypotheses.widen((self._pool_inverse @ moments).flatten(0, 1))
        return fitted.view(len(moments), -1, len(centre)) + self.hypotheses.bases.constant * centre

    def expected_inputs(self, states: Features, origins: Tensor, actions: Tensor) -> Inputs:
        """The inputs of n pairs, with the next state's expected features in place of its own.

        `origins [n]` are the pairs' rows of `states`.
        """
        basis = self.hypotheses.shared_basis
        here = (states.of_states()[:, : len(basis)].double() @ basis)[origins]
        values = states.by_action()[origins, actions].double()
        inputs = Inputs(values, states.blocks(actions), states.num_blocks, here.repeat(1, 2))
        if self.hypotheses.prior is None:
            return inputs
        entered = inputs.times(self._successors)
        entered[:, 0] = here[:, 0]  # The constant is known.
        return replace(inputs, shared=torch.cat([entered, here], dim=1))

    @cached_property
    def _weighted_pool(self) -> Inputs:
        pool = self.hypotheses.pool
        return replace(pool, shared=pool.shared[:, :0]).scaled(self.pool_weights)

    @cached_property
    def _pool_inverse(self) -> Tensor:
        hypotheses = self.hypotheses
        gram = self._weighted_pool.moments(hypotheses.pool.values)
        return ridge_inverse(gram, hypotheses.source_prior.basis, hypotheses.config.pool_ridge)

    @cached_property
    def _successors(self) -> Tensor:
        """The weights `[C·k, q / 2]` that predict the shared inputs of the next state."""
        mean = self.pool_mean(self.hypotheses.pool.shared.chunk(2, dim=1)[0])
        return self.expectation({True: mean, False: 0 * mean}, self.entered).flatten(0, 1)

    def _states(self, observations: Tensor) -> Features:
        typical = self.hypotheses.observations
        assert typical is not None
        checked = checked_observations(observations, typical.shape[1:])
        return self.hypotheses.features(checked.to(typical.device))

    def _inputs(self, observations: Tensor, actions: Tensor, entered: Tensor | None) -> Inputs:
        states = self._states(observations)
        count = len(observations)
        actions = states.actions.checked(actions, count).to(states.values.device)
        if entered is None:
            return self.expected_inputs(states, torch.arange(count).to(actions), actions)
        if len(entered) != count:
            raise InputError(f"There are {len(entered)} next observations for {count} pairs.")
        return self.hypotheses.inputs(states, actions, self._states(entered))

    def _in_units(self, groups: list[Tensor]) -> Tensor:
        outcomes = torch.cat(groups[:NEXT_STATE], dim=-1) * self.hypotheses.units
        return torch.cat([outcomes, groups[NEXT_STATE]], dim=-1)


def _summarize(hypotheses: Hypotheses, rows: Transitions) -> Belief:
    """The belief after the encoded `rows` alone."""
    before = Features(rows.observations, hypotheses.features.actions)
    after = Features(rows.next_observations, hypotheses.features.actions)
    inputs = hypotheses.inputs(before, rows.actions, after)
    gram = Gram.of(inputs)
    states = torch.cat([before.of_states(), after.of_states()])
    index = torch.arange(len(rows), device=states.device)
    moved = shows_dynamics(
        states, index, index + len(rows), rows.terminated, hypotheses.roots[0], hypotheses.config
    )
    outcomes = torch.stack([rows.rewards, rows.terminated.double()], dim=1) / hypotheses.units
    outputs = torch.cat([outcomes, after.of_states().double() @ hypotheses.probes], dim=1)
    data: list[dict[bool, Moments]] = [{} for _ in GROUPS]
    entered = {}
    for group, prior in enumerate(hypotheses.groups):
        y = outputs[:, COLUMNS[group], None]
        observed = moved if group == NEXT_STATE else None
        for informed in {family.informed for family in prior.families}:
            if informed:
                scales = hypotheses.precision_root(group, inputs)
                weighted = inputs.scaled(scales)
                columns = [y - inputs.times(prior.mean)[:, :, None], inputs.times(prior.loadings)]
                shared = inputs.shared
            else:
                scales = torch.ones_like(rows.rewards)
                weighted = inputs
                columns = [y]
                shared = inputs.shared[:, :1]
            if group == NEXT_STATE:
                entered[informed] = weighted.moments(inputs.shared.chunk(2, 1)[0], scales)
            else:
                columns.append(shared[:, None])
            scaled = torch.cat(columns, dim=2) * scales[:, None, None]
            weighted_gram = Gram.of(weighted) if informed else gram
            moments = Moments.of(weighted, weighted_gram, scaled, observed)
            if hypotheses.prior is None:
                # With no known noise level, uncounted rows would favour components without signal.
                counts = torch.bincount(inputs.blocks, minlength=inputs.num_blocks).double()
                moments = replace(moments, counts=counts)
            logs = (scales if observed is None else scales[observed]).log()
            data[group][informed] = replace(moments, log_jacobian=y.shape[1] * float(logs.sum()))
    return Belief(hypotheses, data, entered)
