"""Evaluation by dynamic programming, for simulators with tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from mtrl.access.origin import prepare
from mtrl.core.features import FeatureMap, Features
from mtrl.core.seeding import stream
from mtrl.core.simulator import HasTables, Simulator, Tables
from mtrl.evaluation.score import Levels, Refit, Score, Scorer
from mtrl.files.layout import Layout

# With noisy observations: how many fresh ones stand for each hidden state, in how many groups.
_OBSERVATIONS = 256
_GROUPS = 8


def backup(tables: Tables, values: Tensor, discount: float) -> Tensor:
    """Q `[..., S, A]` from the next level's `values [..., S]`."""
    ahead = values[..., tables.next_states] * ~tables.terminated
    return (tables.probabilities * (tables.rewards + discount * ahead)).sum(-1)


@dataclass(frozen=True)
class Optimum:
    """A task's Q* `[H, S, A]`, and the random policy's values `[S]` at level 1."""

    q_values: Tensor
    random: Tensor


class ExactEvaluator(Scorer):
    """Evaluates greedy policies exactly, at no simulator query.

    With noisy observations, the policy's action distribution in each hidden state is estimated
    from fresh observations, and that distribution is evaluated exactly.
    """

    partial = True

    def __init__(self, simulator: Simulator, seed: int = 0, layout: Layout | None = None) -> None:
        assert isinstance(simulator, HasTables)
        self._simulator: HasTables = simulator
        self._spec, self._home, self._seed = simulator.spec, simulator.device, seed
        self._layout = layout
        self.optimum = cache(self._optimum)
        self._stock: tuple[int, Tensor] | None = None

    def _optimum(self, task: int) -> Optimum:
        values = torch.zeros(2, self._simulator.num_states, dtype=torch.float64, device=self._home)
        levels = []
        for level in range(self._spec.horizon, 0, -1):
            best, random = backup(self._simulator.tables(task, level), values, self._spec.discount)
            values = torch.stack([self._spec.actions.value(best), random.mean(1)])
            levels.append(best)
        return Optimum(torch.stack(levels[::-1]), values[1])

    def observations(self, level: int) -> Tensor:
        """Equally many observations `[S·R, ...]` of each hidden state in turn, all unseen."""
        stage = self._spec.stage(level)
        if self._stock is None or self._stock[0] != stage:
            hidden = torch.arange(self._simulator.num_states, device=self._home)
            hidden = hidden.repeat_interleave(_OBSERVATIONS if self._simulator.noisy else 1)
            generator = stream(self._seed, "evaluation", stage, device=self._home)
            seen = self._simulator.observe(hidden, stage, generator, unseen=True)
            self._stock = (stage, prepare(seen, self._layout))
        return self._stock[1]

    def score(
        self, tasks: Sequence[int], policies: Sequence[Levels], refit: Refit | None = None
    ) -> list[Score]:
        """The score of each task's Q-functions. If they start after level 1, so do the episodes."""
        spec, size = self._spec, self._simulator.num_states
        groups = _GROUPS if self._simulator.noisy else 1
        # Row 0 is the policy, and the others are its estimates from each group of observations.
        values = torch.zeros(len(tasks), 1 + groups, size, dtype=torch.float64, device=self._home)
        gaps, errors = torch.zeros(
            2, len(tasks), len(policies[0]), dtype=torch.float64, device=self._home
        )
        encoded: dict[FeatureMap, Features] = {}
        for back in range(1, len(policies[0]) + 1):
            level, maps = spec.horizon + 1 - back, {policy[-back].features for policy in policies}
            encoded = (
                {} if spec.level_dependent else {m: f for m, f in encoded.items() if m in maps}
            )
            for row, (task, policy) in enumerate(zip(tasks, policies, strict=True)):
                q, tables = policy[-back], self._simulator.tables(task, level)
                best = self.optimum(task).q_values[level - 1]
                if q.features not in encoded:
                    encoded[q.features] = q.features(self.observations(level).to(q.heads.device))
                estimates = (
                    q.q_values(encoded[q.features])[0]
                    .to(self._home)
                    .reshape(size, groups, -1, spec.num_actions)
                )
                chosen = spec.actions.one_hot(spec.actions.greedy(estimates))
                shares = chosen.double().mean(2).transpose(0, 1)
                shares = torch.cat([shares.mean(0, keepdim=True), shares])
                values[row] = (shares * backup(tables, values[row], spec.discount)).sum(2)
                gaps[row, -back] = tables.initial @ (spec.actions.value(best) - values[row, 0])
                errors[row, -back] = (estimates - best[:, None, None]).abs().max()
        return [self._summary(*parts) for parts in zip(tasks, values, gaps, errors, strict=True)]

    def _summary(self, task: int, values: Tensor, gaps: Tensor, errors: Tensor) -> Score:
        level, optimum = self._spec.horizon + 1 - len(gaps), self.optimum(task)
        initial = self._simulator.tables(task, level).initial
        best = self._spec.actions.value(optimum.q_values[level - 1])
        returns = values @ initial
        return Score(
            value=float(returns[0]),
            value_stderr=float(returns[1:].std() / _GROUPS**0.5) if len(returns) > 2 else 0.0,
            optimal_value=float(initial @ best),
            reference="exact",
            random_value=float(initial @ optimum.random) if level == 1 else None,
            max_gap=float((best - values[0])[initial > 0].max()),
            level_gaps=gaps.tolist(),
            extras={"max_q_error": float(errors.max())},
        )
