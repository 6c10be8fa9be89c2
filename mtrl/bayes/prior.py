"""What the source tasks say about a new one, in the learned features."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from mtrl.bayes.components import on_all_actions, probes
from mtrl.bayes.outcomes import OutcomePrior, apply_weights, outcomes_of
from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.features import FeatureMap, Features
from mtrl.core.seeding import stream
from mtrl.core.values import TaskStates
from mtrl.fitters.heads import HeadSolver
from mtrl.linalg.gaussian import Rows
from mtrl.linalg.spectra import second_moment, square_root

# The pools of a prior hold at most this many transitions, and this many numbers, over all levels.
_POOL_ROWS = 50_000
_POOL_NUMBERS = 5_000_000
# The most source tasks that the covariances are taken over.
_MAX_TASKS = 256
# A target's pool keeps the weight of at least this share of the sources, and of each a little.
_KEPT_SOURCES = 0.25
_LEAST_WEIGHT = 1e-3
# The pool is compared with at most this many of a target's pairs, by this many rows near each.
_COMPARED_ROWS = 300
_NEIGHBOURS = 5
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
        owners: `[M]`, the source task of each row of the pool.
        probe_heads: `[T, d, J]`, each source's backups of the probes.
        probe_noise: `[J]`, the variance of a probe around its own task's backup.
        dynamics: `[d, d]`, how a probe's backup varies between tasks, in units of its noise.
        design: `[d, d]`. φ·design has the signal-to-noise ratio that samplers design with.
    """

    features: FeatureMap
    pool: Transitions
    typical: Tensor
    outcomes: OutcomePrior
    owners: Tensor
    probe_heads: Tensor
    probe_noise: Tensor
    dynamics: Tensor
    design: Tensor

    @classmethod
    def learn(cls, features: FeatureMap, rows: Transitions, stages: int) -> "Prior":
        """The prior from source transitions `rows`, encoded by `features`, as one of `stages`."""
        actions = features.actions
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
        outcomes, offsets = OutcomePrior.learn([rows[index] for index in by_task], actions)
        typical = outcomes_of(pool)
        for task, offset in enumerate(offsets):
            own = pool.tasks == task
            typical[own] -= apply_weights(offset, pool[own], actions)
        owners, pool = pool.tasks, replace(pool, tasks=torch.zeros_like(pool.tasks), num_tasks=1)
        heads, noise = _probe_backups(rows, actions)
        dynamics = second_moment(((heads - heads.mean(0)) * noise.rsqrt()).mT.flatten(0, 1))
        design = _design(pool, outcomes, dynamics, actions)
        return cls(
            features, pool, typical, outcomes, owners, heads.float(), noise, dynamics, design
        )

    def pool_solver(self, design: Tensor, seen: Tensor) -> HeadSolver:
        """Regresses labels of the pool on φ, with more weight on sources that move like a target.

        Args:
            design: `[n, d]`, φ of the target's transitions that did not terminate.
            seen: `[n, J]`, the probes of their next states.
        """
        heads = self.probe_heads.double() * self.probe_noise.rsqrt()
        rows = Rows(design)
        errors = rows.matrix @ heads - rows.project(seen * self.probe_noise.rsqrt())
        misfit = errors.square().sum(1).mean(1) / 2
        # The posterior over sources is tempered until enough of them share the weight.
        powers = torch.logspace(0, -8, 33, dtype=misfit.dtype, device=misfit.device)
        shares = torch.softmax(-powers[:, None] * misfit, dim=1)
        enough = shares.square().sum(1) * int(_KEPT_SOURCES * len(misfit)) <= 1 + 1e-9
        weights = (shares[enough.byte().argmax()] * len(misfit)).clamp(min=_LEAST_WEIGHT)
        states = Features(self.pool.observations, self.features.actions)
        return HeadSolver(states, self.pool.pairs, weights[self.owners])

    def nearby(self, rows: Transitions, values: Tensor) -> float:
        """The mean of the pool's `values [M]` near the pairs of encoded `rows`."""
        actions, pool = self.features.actions, self.pool
        rows = rows[:: -(-len(rows) // _COMPARED_ROWS)]
        own, theirs = (Features(each.observations, actions) for each in (rows, pool))
        distances = torch.cdist(own.chosen(rows.actions), theirs.chosen(pool.actions))
        distances[own.blocks(rows.actions)[:, None] != theirs.blocks(pool.actions)] = torch.inf
        nearest = distances.topk(min(_NEIGHBOURS, len(pool)), largest=False).indices
        return float(values[nearest].mean())

    @cached_property
    def entered(self) -> TaskStates:
        """The pool's next states."""
        return TaskStates(
            Features(self.pool.next_observations, self.features.actions), self.pool.tasks, 1
        )

    @cached_property
    def probes(self) -> Tensor:
        """The probes `[M, J]` of the pool's next states."""
        return probes(Features(self.pool.next_observations, self.features.actions).of_states())

    @cached_property
    def unit(self) -> float:
        """The variance for each weight at which a pair's value has variance 1."""
        return unit_variance(
            Features(self.pool.observations, self.features.actions), self.pool.actions
        )


def unit_variance(features: Features, actions: Tensor) -> float:
    return 1 / max(float(features.chosen(actions).square().sum(1).mean()), 1e-30)


def _probe_backups(rows: Transitions, actions: Discrete) -> tuple[Tensor, Tensor]:
    """Each task's backups of the probes, `[T, d, J]`, and the noise `[J]` around them."""
    states = Features(rows.observations, actions)
    solver = HeadSolver(states, rows.pairs, (~rows.terminated).double())
    targets = probes(Features(rows.next_observations, actions).of_states())
    heads, noise = [], []
    for some in targets.split(6, dim=1):  # A few at a time, as a solve copies its labels.
        heads.append(solver.solve(some, None))
        floor = 1e-6 * some.square().mean(0) + 1e-300
        noise.append(solver.errors(heads[-1], some, solver.weights) + floor)
    return torch.cat(heads, dim=3).flatten(1, 2), torch.cat(noise)


def _design(
    pool: Transitions, outcomes: OutcomePrior, dynamics: Tensor, actions: Discrete
) -> Tensor:
    """A root of the prior covariance of what a query returns, as a function of φ(s, a) alone."""
    states = Features(pool.observations, actions)
    entered = Features(pool.next_observations, actions).of_states().double()
    expected = HeadSolver(states, pool.pairs).solve(entered, None)[0].flatten(0, 1)
    # An answer tells of the state that was left and of the one that was entered. Counting them
    # apart spreads the queries over both, so that one slip leaves no state unseen.
    own = outcomes.directions[:, : states.dim]
    ahead = expected @ outcomes.directions[:, states.dim :]
    root = torch.cat([*(_OWN_STATE * own), *ahead], dim=1)
    signal = float((states[:2000].dense(pool.actions[:2000]) @ root).square().sum(1).mean())
    covariance = root @ root.T * min(_OUTCOME_SIGNAL / max(signal, 1e-30), 1.0) + dynamics
    identity = torch.eye(states.dim, dtype=torch.float64, device=dynamics.device)
    novel = (identity + on_all_actions(states.num_blocks)(identity)) / 2
    return square_root(covariance + _NOVEL_SIGNAL * unit_variance(states, pool.actions) * novel)
