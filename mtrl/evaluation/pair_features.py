"""The features in which a log's Q-values and weights are fitted, for either kind of action.

They are far richer than those of the policy, so that the policy cannot flatter itself.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.features import Scaling
from mtrl.core.policy import Policy
from mtrl.core.seeding import stream
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.linalg.distinct import distinct, fingerprints
from mtrl.linalg.spectra import eigen

# Up to so many distinct states are each their own feature, if they recur.
_TABLE = 400
# Other states have at most so many features of each kind: linear, learned and local.
_COMPONENTS, _LANDMARKS = 48, 96
# The kinds are made from so many points.
_SAMPLE = 2000


@dataclass(frozen=True)
class Choice:
    """What a rule does at one level, in each of S states.

    Attributes:
        shares: The probability `[S, A]` of each action, or the features `[S, k]` that it expects.
        followed: `[M]`, how far each row's action is the rule's, from 0 to 1.
        guess: A first guess of Q at each row `[M]`, and `guessed_values [S]` that of V.
    """

    shares: Tensor
    followed: Tensor
    guess: Tensor
    guessed_values: Tensor


Rule = Callable[[int], Choice]


class PairFeatures(ABC):
    """Those of the M `rows` of a log. A function has weights `[A, k]`, where A may be 1.

    Attributes:
        states: The S distinct observations.
        left: `[M]`, the state that each row left, and `entered` likewise.
        basis: `[S, j]`, features of the states alone.
    """

    basis: Tensor

    def __init__(self, spec: Spec, rows: Transitions) -> None:
        self.spec, self.rows = spec, rows
        both = torch.cat([rows.observations, rows.next_observations])
        first, index = distinct(fingerprints(both))
        self.states, (self.left, self.entered) = both[first], index.chunk(2)

    @abstractmethod
    def greedy(self, policy: Policy[Any]) -> Rule: ...

    @abstractmethod
    def logging(self, rows: Tensor, pooled: Tensor) -> Choice:
        """The rule that made these `rows`, from the inverse Gram matrix of their states."""

    @abstractmethod
    def gram(self, rows: Tensor) -> Tensor:
        """XᵀX `[A, k, k]` of some `rows`."""

    @abstractmethod
    def moments(self, rows: Tensor, amounts: Tensor) -> Tensor:
        """Xᵀy `[A, k]`, for the `amounts` y of some `rows`."""

    @abstractmethod
    def visited(self, occupancy: Tensor, choice: Choice) -> Tensor:
        """The features `[A, k]` that the `choice` expects in states with this `occupancy [S]`."""

    @abstractmethod
    def evaluate(self, weights: Tensor, choice: Choice) -> tuple[Tensor, Tensor]:
        """A function at each row `[M]`, and its mean under the `choice` in each state `[S]`."""

    @abstractmethod
    def variances(self, covariance: Tensor) -> tuple[Tensor, Callable[[Choice], Tensor]]:
        """xᵀ·`covariance`·x of each row `[M]`, and what gives it over xᵀx for a choice, `[S]`."""

    def state_gram(self, rows: Tensor) -> Tensor:
        """`[j, j]`, of the states that some `rows` left."""
        return _gram(self.basis, self.left[rows].bincount(minlength=len(self.basis)))

    def of_states(self, pooled: Tensor, totals: Tensor) -> Tensor:
        """The regression `[S, n]` of some `totals [S, n]` on the states, by `pooled [j, j]`."""
        return (self.basis @ (pooled @ (self.basis.T @ totals.float()).double()).float()).double()


class ByAction(PairFeatures):
    """Each discrete action has weights of its own on the states' features."""

    def __init__(self, spec: Spec, rows: Transitions, policy: Policy[Any]) -> None:
        super().__init__(spec, rows)
        self.basis = self._basis(policy).float()
        self._pairs = self.left * spec.num_actions + rows.actions

    def greedy(self, policy: Policy[Any]) -> Rule:
        encoded = lru_cache(1)(lambda features: features(self.states))
        chosen: dict[int, Tensor] = {}

        def rule(level: int) -> Choice:
            q = policy.levels[level - 1]
            if isinstance(q, QFunction):
                states = encoded(q.features)
                guess = states.q_values(q.heads.float())[0].double()
                if level not in chosen:
                    chosen[level] = states.actions.greedy(q.guarded(states, guess)).short()
            else:  # Its Q is that of no one level, and so is only among the features.
                guess = self.basis.new_zeros(len(self.states), self.spec.num_actions).double()
                if level not in chosen:
                    same = (h for h in chosen if policy.levels[h - 1] is q)
                    twin = next(same, None)
                    chosen[level] = q.act(self.states) if twin is None else chosen[twin]
            return self._choice(self.spec.actions.one_hot(chosen[level].long()).double(), guess)

        return rule

    def logging(self, rows: Tensor, pooled: Tensor) -> Choice:
        shares = self.of_states(pooled, self._totals(rows)).clamp(min=1e-9)
        return self._choice(shares / shares.sum(1, keepdim=True), torch.zeros_like(shares))

    def gram(self, rows: Tensor) -> Tensor:
        return torch.stack([_gram(self.basis, counts) for counts in self._totals(rows).T])

    def moments(self, rows: Tensor, amounts: Tensor) -> Tensor:
        return (self._totals(rows, amounts).T.float() @ self.basis).double()

    def visited(self, occupancy: Tensor, choice: Choice) -> Tensor:
        return ((occupancy[:, None] * choice.shares).T.float() @ self.basis).double()

    def evaluate(self, weights: Tensor, choice: Choice) -> tuple[Tensor, Tensor]:
        values = (self.basis @ weights.float().T).double()
        return values.flatten()[self._pairs], (choice.shares * values).sum(1)

    def variances(self, covariance: Tensor) -> tuple[Tensor, Callable[[Choice], Tensor]]:
        found = torch.stack([_quadratic(self.basis, each) for each in covariance], 1)
        shares = found / self.basis.square().sum(1, keepdim=True)
        return found.flatten()[self._pairs], lambda choice: (choice.shares * shares).sum(1)

    def _choice(self, chances: Tensor, guess: Tensor) -> Choice:
        followed, guessed = (each.flatten()[self._pairs] for each in (chances, guess))
        return Choice(chances, followed, guessed, (chances * guess).sum(1))

    def _totals(self, rows: Tensor, amounts: Tensor | None = None) -> Tensor:
        """The count of the rows at each pair, or the sum of their `amounts`, `[S, A]`."""
        size = len(self.states) * self.spec.num_actions
        return self._pairs[rows].bincount(amounts, size).double().view(len(self.states), -1)

    def _basis(self, policy: Policy[Any]) -> Tensor:
        """Each kind of feature has a mean square norm of about 1."""
        states, ends = self.states, (policy.levels[0], policy.levels[-1])
        constant = states.new_ones(len(states), 1, dtype=torch.float64)
        if len(states) <= min(_TABLE, len(self.rows) / 2):
            return torch.cat([0.3 * constant, torch.eye(len(states)).to(constant)], 1)
        some = _some(states)
        raw = Scaling.of(states).hiding(self.spec.actions)(states).flatten(1)
        # Among many numbers, distances say little. The policy's Q picks out the few that matter.
        if isinstance(ends[0], QFunction):
            learned = ends[0].features.learned(states).values.flatten(1)
            q_values = torch.cat([q.features(states).q_values(q.heads)[0] for q in ends], 1)
        else:
            learned = ends[0].foresight(states, ends[0].act(states))[0]
            q_values = ends[0].at(states).nan_to_num(neginf=0.0)
        linear = torch.cat([_leading(each[some])(each) for each in (raw, learned)], 1) / 2**0.5
        points = (linear, Scaling.of(q_values)(q_values).double())
        return torch.cat([constant, linear, *(_local(each[some])(each) for each in points)], 1)


class Joint(PairFeatures):
    """Continuous actions enter the features beside the state.

    Q is the reward plus the value of what follows, so some of them are kernels on the outcome that
    the policy's world model foresees. The sources have taught it that.
    """

    def __init__(self, spec: Spec, rows: Transitions, policy: Policy[Any]) -> None:
        super().__init__(spec, rows)
        self._level = policy.levels[0]
        self._inputs = Scaling.of(self.states)(self.states).flatten(1)
        self._actions = spec.space.to_unit(rows.actions)
        self._spread = self._actions.std(0).clamp(min=1e-3)
        linear = _leading(self._inputs[_some(self.states)])(self._inputs)
        local = _local(linear[_some(linear)])(linear)
        self.basis = torch.cat([torch.ones_like(linear[:, :1]), linear, local], 1).float()
        parts, some = self._parts(self.left, rows.actions), _some(self.left)
        self._linear = [_leading(part[some]) for part in parts]
        self._local = [
            _local(linear(part[some])) for linear, part in zip(self._linear, parts, strict=True)
        ]
        self._rows = self._features(parts)

    def greedy(self, policy: Policy[Any]) -> Rule:
        everywhere = torch.arange(len(self.states), device=self.left.device)

        @cache
        def choice(level: Any) -> Choice:
            actions = level.act(self.states)
            gaps = self._actions - self.spec.space.to_unit(actions)[self.left]
            followed = (gaps.square().sum(1) / self._variance / -2).exp().double()
            return self._choice(self._features(self._parts(everywhere, actions)), followed)

        return lambda level: choice(policy.levels[level - 1])

    def logging(self, rows: Tensor, pooled: Tensor) -> Choice:
        totals = self._by_state(rows, self._rows)
        return self._choice(self.of_states(pooled, totals).float(), self.rows.rewards * 0)

    def gram(self, rows: Tensor) -> Tensor:
        return _gram(self._rows, rows.bincount(minlength=len(self._rows)))[None]

    def moments(self, rows: Tensor, amounts: Tensor) -> Tensor:
        return (rows.bincount(amounts, len(self._rows)).float() @ self._rows).double()[None]

    def visited(self, occupancy: Tensor, choice: Choice) -> Tensor:
        return (occupancy.float() @ choice.shares).double()[None]

    def evaluate(self, weights: Tensor, choice: Choice) -> tuple[Tensor, Tensor]:
        weights = weights[0].float()
        return (self._rows @ weights).double(), (choice.shares @ weights).double()

    def variances(self, covariance: Tensor) -> tuple[Tensor, Callable[[Choice], Tensor]]:
        @lru_cache(1)
        def of(shares: Tensor) -> Tensor:
            return _quadratic(shares, covariance[0]) / shares.square().sum(1)

        return _quadratic(self._rows, covariance[0]), lambda choice: of(choice.shares)

    @cached_property
    def _variance(self) -> Tensor:
        """That of the logged actions about what their states predict, summed over their numbers."""
        rows = torch.arange(len(self.left), device=self.left.device)
        ridge = torch.eye(self.basis.shape[1]).to(self.rows.rewards)
        pooled = torch.linalg.inv(self.state_gram(rows) + ridge)
        usual = self.of_states(pooled, self._by_state(rows, self._actions))[self.left]
        return (self._actions - usual).square().sum(1).mean().clamp(min=1e-6)

    def _by_state(self, rows: Tensor, values: Tensor) -> Tensor:
        totals = values.new_zeros(len(self.states), values.shape[1])
        return totals.index_add_(0, self.left[rows], values[rows])

    def _choice(self, features: Tensor, followed: Tensor) -> Choice:
        return Choice(features, followed, 0 * followed, followed.new_zeros(len(self.states)))

    def _parts(self, states: Tensor, actions: Tensor) -> list[Tensor]:
        """The pair itself, its learned features and its foreseen outcome, each `[B, ·]`."""
        inputs, moves = self._inputs[states], self.spec.space.to_unit(actions) / self._spread
        # The action counts as much as the whole state.
        pair = torch.cat([inputs / inputs.shape[1] ** 0.5, moves / moves.shape[1] ** 0.5], 1)
        return [pair, *self._level.foresight(self.states[states], actions)]

    def _features(self, parts: list[Tensor]) -> Tensor:
        linear = [make(part) for make, part in zip(self._linear, parts, strict=True)]
        local = [make(part) for make, part in zip(self._local, linear, strict=True)]
        return torch.cat([torch.ones_like(linear[0][:, :1]), *linear, *local], 1).float()


def _some(points: Tensor) -> Tensor:
    return torch.randperm(len(points), generator=stream("judge"))[:_SAMPLE].to(points.device)


def _gram(features: Tensor, counts: Tensor) -> Tensor:
    seen = features[counts > 0].double() * counts[counts > 0, None].double().sqrt()
    return seen.T @ seen


def _quadratic(features: Tensor, matrix: Tensor) -> Tensor:
    return (features @ matrix.float() * features).sum(1).double()


def _local(sample: Tensor) -> Callable[[Tensor], Tensor]:
    """Nyström features of a Gaussian kernel, centred at the first points of a `sample [B, n]`."""
    centres = sample[:_LANDMARKS]
    width = torch.cdist(centres, centres).square().median().clamp(min=1e-12) / 4

    def kernel(points: Tensor) -> Tensor:
        return torch.cdist(points, centres).square_().div_(-width).exp_()

    values, vectors = eigen(kernel(centres))
    kept = values > 1e-3
    return lambda points: kernel(points) @ (vectors[:, kept] * (2 * values[kept]).rsqrt())


def _leading(sample: Tensor) -> Callable[[Tensor], Tensor]:
    """The leading principal components of a `sample [B, n]`."""
    mean = sample.mean(0)
    _, values, axes = torch.linalg.svd(sample - mean, full_matrices=False)
    size = (values[:_COMPONENTS].norm() / len(sample) ** 0.5).clamp(min=1e-12)
    return lambda points: ((points - mean) @ axes[:_COMPONENTS].T / size).double()
