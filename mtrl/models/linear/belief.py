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
from mtrl.models.linear.bases import moving
from mtrl.models.linear.hypotheses import Hypotheses
from mtrl.models.linear.posterior import Posterior, block_covariance, by_spectrum
from mtrl.models.linear.prior import COLUMNS, NEXT_STATE


@dataclass(frozen=True, eq=False, repr=False)
class Belief:
    """The posterior over a task's model, held as sufficient statistics. `Bayes.belief` makes one.

    The model has 2 + J outputs at each pair: the expected reward, the probability of termination,
    and the expected `probes` of the next state. Reward and termination depend on the state that
    is entered too. Where no `next_observations` are given, its expected features stand in.

    Attributes:
        data: Each view's moments. See `Posterior`.
        entered: XᵀWψ(s′) as `[C, k, q / 2]`, for the shared inputs ψ of the next state. Its keys
            and the rows' weights W are those of the next state's `data`.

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

    @classmethod
    def before_data(cls, hypotheses: Hypotheses) -> "Belief":
        return _of(hypotheses, Transitions.none(hypotheses.states.values))

    def condition(self, transitions: Transitions) -> "Belief":
        """The belief after these transitions of the task as well, in any order."""
        if len(transitions.tasks.unique()) > 1:
            raise InputError("A belief is about one task, but these transitions are of several.")
        if not transitions.rewards.isfinite().all():
            raise InputError("The rewards contain NaN or infinity.")
        belief, space, device = self, self.hypotheses.features.actions, self.hypotheses.units.device
        for start in range(0, len(transitions), 4096):
            rows = transitions[start : start + 4096]
            rows = replace(
                rows,
                observations=self._states(rows.observations).values,
                actions=space.checked(rows.actions, len(rows.observations)).to(device),
                rewards=rows.rewards.to(device),
                next_observations=self._states(rows.next_observations).values,
                terminated=rows.terminated.to(device),
            )
            new = _of(self.hypotheses, rows)
            pairs = zip(belief.data, new.data, strict=True)
            data = [{key: old[key] + added[key] for key in old} for old, added in pairs]
            entered = {key: belief.entered[key] + value for key, value in new.entered.items()}
            belief = Belief(self.hypotheses, data, entered)
        return belief

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior(self.hypotheses.views, self.data)

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of the transitions so far."""
        count = float(next(iter(self.data[0].values())).counts.sum())
        return self.posterior.log_evidence - count * float(self.hypotheses.units.log().sum())

    def probes(self, observations: Tensor) -> Tensor:
        """The J functions of a state, `[B, J]`, whose expectations are the last outputs."""
        return self._states(observations).of_states().double() @ self.hypotheses.probes

    def mean(
        self, observations: Tensor, actions: Tensor, next_observations: Tensor | None = None
    ) -> Tensor:
        """The posterior mean `[B, 2 + J]` at `observations [B, ...]` and `actions [B]`."""
        inputs = self._inputs(observations, actions, next_observations)
        return self._in_units([inputs.times(self.posterior.mean(view)) for view in range(3)])

    def variance(
        self, observations: Tensor, actions: Tensor, next_observations: Tensor | None = None
    ) -> Tensor:
        """The posterior variance `[B, 2 + J]` of those outputs, without the noise of one answer."""
        inputs, posterior = self._inputs(observations, actions, next_observations), self.posterior
        deviations = []
        for view in range(3):
            blocks = block_covariance([(w, rival) for w, rival, _ in posterior.rivals(view)])
            variance = (inputs.times(blocks.flatten(0, 1)) * inputs.values).sum(1, keepdim=True)
            mean = posterior.mean(view)
            for choice, weight in enumerate(posterior.weights.tolist()):
                own, root = posterior.gaussian(view, choice)
                spread = inputs.times(torch.cat([(own - mean)[:, :, None], root], dim=2))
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
        """That the sources' mean and factors apply to a view."""
        return sum(w for w, rival, _ in self.posterior.rivals(view) if rival.rivals.informed)

    def expectation(self, means: Mapping[bool, Tensor], moments: Mapping[bool, Tensor]) -> Tensor:
        """The weights `[C, k, K]` that predict any K labels of a transition from its pair.

        Each rival of the next state corrects its prior mean by the target's own labels y, as a
        Gaussian process does: w = m + (XᵀX + prior precision)⁻¹(Xᵀy − XᵀXm).

        Args:
            means: m, `[C, k, K]`, for the informed rivals and for the others.
            moments: Xᵀy for each, with the rows weighted as in `data`.
        """
        grams, parts = self.data[NEXT_STATE], []
        left = {key: moments[key] - grams[key].gram.matrix @ means[key] for key in self.kinds}
        for group in by_spectrum((w, own) for w, own, _ in self.posterior.rivals(NEXT_STATE)):
            key, vectors = group[0][1].rivals.informed, group[0][1].regression.vectors
            gains = torch.stack([w * own.regression.gains[own.scale] for w, own in group]).sum(0)
            shift = vectors @ (gains[:, :, None] * (vectors.mT @ left[key]))
            parts.append(sum(w for w, _ in group) * means[key] + shift)
        return torch.stack(parts).sum(0)

    @cached_property
    def kinds(self) -> set[bool]:
        """The values of `informed` among the next state's rivals that count."""
        return {rival.rivals.informed for _, rival, _ in self.posterior.rivals(NEXT_STATE)}

    @cached_property
    def pool_weights(self) -> Tensor:
        """How often the task would show each of the pool's transitions, `[M]`.

        A negative weight would be a negative probability, on which a plan could loop for profit.
        """
        assert self.hypotheses.prior is not None
        pool, rivals = self.hypotheses.prior.pool, self.posterior.rivals(NEXT_STATE)
        factors = torch.stack([w * c * rival.rivals.informed for w, rival, c in rivals]).sum(0)
        tilt = pool.tilt[:, : len(factors)].double() @ factors / (self.probability(NEXT_STATE) or 1)
        return pool.counts * (1 + tilt).clamp(min=1e-3)

    def pool_mean(self, labels: Tensor) -> Tensor:
        """The fit `[C, k, K]` of `labels [M, K]` of the pool, under `pool_weights`."""
        weights = self.pool_weights
        centre = weights @ labels / weights.sum()
        return self.pool_fit(self._weighted_pool.moments(labels - centre), centre)

    def pool_fit(self, moments: Tensor, centre: Tensor) -> Tensor:
        """The same from the labels' mean `centre [K]`, and the `moments [C, m, K]` of the rest.

        The ridge shrinks toward that mean, so that a constant reward changes no policy.
        """
        fitted = self.hypotheses.widened((self._pool_inverse @ moments).flatten(0, 1))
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
        model = self.hypotheses
        assert model.prior is not None
        gram = self._weighted_pool.moments(model.pool.values)
        return ridge_inverse(gram, model.prior.basis, 1e-3)

    @cached_property
    def _successors(self) -> Tensor:
        mean = self.pool_mean(self.hypotheses.pool.shared.chunk(2, dim=1)[0])
        return self.expectation({True: mean, False: 0 * mean}, self.entered).flatten(0, 1)

    def _states(self, observations: Tensor) -> Features:
        features, typical = self.hypotheses.features, self.hypotheses.observations
        assert typical is not None
        return features(checked_observations(observations, typical.shape[1:]).to(typical.device))

    def _inputs(self, observations: Tensor, actions: Tensor, entered: Tensor | None) -> Inputs:
        states, count = self._states(observations), len(observations)
        actions = states.actions.checked(actions, count).to(states.values.device)
        if entered is None:
            return self.expected_inputs(states, torch.arange(count).to(actions), actions)
        if len(entered) != count:
            raise InputError(f"There are {len(entered)} next observations for {count} pairs.")
        return self.hypotheses.inputs(states, actions, self._states(entered))

    def _in_units(self, views: list[Tensor]) -> Tensor:
        outcomes = torch.cat(views[:NEXT_STATE], dim=-1) * self.hypotheses.units
        return torch.cat([outcomes, views[NEXT_STATE]], dim=-1)


def _of(model: Hypotheses, rows: Transitions) -> Belief:
    """The belief after the encoded `rows` alone."""
    states, after = (
        Features(x, model.features.actions) for x in (rows.observations, rows.next_observations)
    )
    inputs, both = (
        model.inputs(states, rows.actions, after),
        torch.cat([states.of_states(), after.of_states()]),
    )
    index = torch.arange(len(rows), device=both.device)
    shown = moving(both, index, index + len(rows), rows.terminated, model.roots[0])
    outcomes = torch.stack([rows.rewards, rows.terminated.double()], dim=1) / model.units
    outputs = torch.cat([outcomes, after.of_states().double() @ model.probes], dim=1)
    gram, data, entered = Gram.of(inputs), [], {}
    for view, own in enumerate(model.views):
        y, found = outputs[:, COLUMNS[view], None], {}
        observed = shown if view == NEXT_STATE else None
        for informed in {each.informed for each in own.rivals}:
            weighted, columns, factors = inputs, [y], torch.ones_like(rows.rewards)
            if informed:
                factors = model.precision_root(view, inputs)
                weighted, columns = inputs.scaled(factors), [y - inputs.times(own.mean)[:, :, None]]
                columns.append(inputs.times(own.loadings))
            if view != NEXT_STATE:
                columns.append(inputs.shared[:, None, : None if informed else 1])
            else:
                entered[informed] = weighted.moments(inputs.shared.chunk(2, 1)[0], factors)
            scaled = torch.cat(columns, dim=2) * factors[:, None, None]
            moments = Moments.of(
                weighted, Gram.of(weighted) if informed else gram, scaled, observed
            )
            logs = (factors if observed is None else factors[observed]).log()
            if model.prior is None:
                # With no known noise level, uncounted rows would favour the rivals without signal.
                counts = torch.bincount(inputs.blocks, minlength=inputs.num_blocks).double()
                moments = replace(moments, counts=counts)
            found[informed] = replace(moments, log_jacobian=y.shape[1] * float(logs.sum()))
        data.append(found)
    return Belief(model, data, entered)
