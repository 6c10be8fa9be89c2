"""What the source tasks say about a new one, in the learned features."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from mtrl.bayes.components import on_all_actions, probes
from mtrl.bayes.outcomes import OutcomePrior, apply_weights, outcomes_of
from mtrl.core.batches import Transitions
from mtrl.core.features import FeatureMap, Features
from mtrl.core.seeding import stream
from mtrl.core.values import TaskStates
from mtrl.fitters.heads import HeadSolver
from mtrl.linalg.spectra import second_moment, square_root

# The pools of a prior hold at most this many transitions, and this many numbers, over all levels.
_POOL_ROWS = 50_000
_POOL_NUMBERS = 5_000_000
# The most source tasks that the covariances are taken over.
_MAX_TASKS = 256
# For the design: the signal-to-noise ratio of one query about outcomes, and about unlike dynamics.
_OUTCOME_SIGNAL = 100.0
_NOVEL_SIGNAL = 3.0
_OWN_STATE = 0.3


@dataclass(frozen=True, eq=False)
class Prior:
    """A distribution over tasks, for the levels that share one set of dynamics.

    Attributes:
        features: φ.
        pool: Encoded source transitions, as one task. They stand for the mean dynamics.
        typical: `[M, 2]`, the pool's reward and termination less each row's own task's offset.
        outcomes: How reward and termination vary between tasks.
        dynamics: `[d, d]`, how a probe's backup varies between tasks, in units of its noise.
        design: `[d, d]`. φ·design has the signal-to-noise ratio that samplers design with.
    """

    features: FeatureMap
    pool: Transitions
    typical: Tensor
    outcomes: OutcomePrior
    dynamics: Tensor
    design: Tensor

    @classmethod
    def learn(cls, features: FeatureMap, rows: Transitions, stages: int) -> "Prior":
        """The prior from source transitions `rows`, encoded by `features`, as one of `stages`."""
        num_actions = features.num_actions
        present = rows.tasks.unique()
        if len(present) > _MAX_TASKS or len(present) < rows.num_tasks:
            present = present[:_MAX_TASKS]
            rows = rows[torch.isin(rows.tasks, present)]
            rows = replace(
                rows, tasks=torch.searchsorted(present, rows.tasks), num_tasks=len(present)
            )
        order = torch.randperm(len(rows), generator=stream("pool")).to(rows.tasks.device)
        size = min(_POOL_ROWS, _POOL_NUMBERS // (2 * rows.observations[0].numel())) // stages
        pool = rows[order[: max(size, 1000)]]

        by_task = rows.tasks.argsort(stable=True).split(torch.bincount(rows.tasks).tolist())
        outcomes, offsets = OutcomePrior.learn([rows[index] for index in by_task], num_actions)
        typical = outcomes_of(pool)
        for task, offset in enumerate(offsets):
            own = pool.tasks == task
            typical[own] -= apply_weights(offset, pool[own], num_actions)
        pool = replace(pool, tasks=torch.zeros_like(pool.tasks), num_tasks=1)
        dynamics = _dynamics_covariance(rows, num_actions)
        return cls(
            features,
            pool,
            typical,
            outcomes,
            dynamics,
            _design(pool, outcomes, dynamics, num_actions),
        )

    @cached_property
    def solver(self) -> HeadSolver:
        """Regresses labels of the pool on φ."""
        return HeadSolver(
            Features(self.pool.observations, self.features.num_actions), self.pool.pairs
        )

    @cached_property
    def entered(self) -> TaskStates:
        """The pool's next states."""
        return TaskStates(
            Features(self.pool.next_observations, self.features.num_actions), self.pool.tasks, 1
        )

    @cached_property
    def probes(self) -> Tensor:
        """The probes `[M, J]` of the pool's next states."""
        return probes(Features(self.pool.next_observations, self.features.num_actions).of_states())

    @cached_property
    def variety(self) -> float:
        """The variance of a typical pair's backup between the sources, in units of noise."""
        blocks = self.dynamics.unflatten(0, self.solver.gram.shape[1:3]).unflatten(
            2, self.solver.gram.shape[1:3]
        )
        return float(torch.einsum("cicj,cij->", blocks, self.solver.gram[0])) / len(self.pool)

    @cached_property
    def unit(self) -> float:
        """The variance for each weight at which a pair's value has variance 1."""
        return unit_variance(
            Features(self.pool.observations, self.features.num_actions), self.pool.actions
        )


def unit_variance(features: Features, actions: Tensor) -> float:
    return 1 / max(float(features.chosen(actions).square().sum(1).mean()), 1e-30)


def _dynamics_covariance(rows: Transitions, num_actions: int) -> Tensor:
    """The second moment, over tasks and probes, of each task's departure from the mean dynamics."""
    states = Features(rows.observations, num_actions)
    solver = HeadSolver(states, rows.pairs, (~rows.terminated).double())
    targets = probes(Features(rows.next_observations, num_actions).of_states())
    heads = solver.solve(targets, None)
    noise = solver.errors(heads, targets, solver.weights) + 1e-6 * targets.square().mean(0) + 1e-300
    departures = ((heads - heads.mean(0)) * noise.rsqrt()).flatten(1, 2)
    return second_moment(departures.mT.flatten(0, 1))


def _design(
    pool: Transitions, outcomes: OutcomePrior, dynamics: Tensor, num_actions: int
) -> Tensor:
    """A root of the prior covariance of what a query returns, as a function of φ(s, a) alone."""
    states = Features(pool.observations, num_actions)
    entered = Features(pool.next_observations, num_actions).of_states().double()
    expected = HeadSolver(states, pool.pairs).solve(entered, None)[0].flatten(0, 1)
    # An answer tells of the state that was left and of the one that was entered. Counting them
    # apart spreads the queries over both, so that one slip leaves no state unseen.
    own, ahead = (
        outcomes.directions[:, : states.dim],
        expected @ outcomes.directions[:, states.dim :],
    )
    root = torch.cat([*(_OWN_STATE * own), *ahead], dim=1)
    signal = float((states[:2000].dense(pool.actions[:2000]) @ root).square().sum(1).mean())
    covariance = root @ root.T * min(_OUTCOME_SIGNAL / max(signal, 1e-30), 1.0) + dynamics
    identity = torch.eye(states.dim, dtype=torch.float64, device=dynamics.device)
    novel = (identity + on_all_actions(states.num_blocks)(identity)) / 2
    return square_root(covariance + _NOVEL_SIGNAL * unit_variance(states, pool.actions) * novel)
