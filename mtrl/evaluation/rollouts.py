"""Evaluation by playing episodes, for simulators without tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from mtrl.core.errors import check_int, check_memory
from mtrl.core.seeding import stream
from mtrl.core.simulator import Reference, Simulator
from mtrl.evaluation.score import Levels, Refit, Score, Scorer


@runtime_checkable
class HasOptimalQ(Protocol):
    """A simulator that knows Q* `[B, A]` at some observations `[B, ...]`."""

    def optimal_q(self, task: int) -> tuple[Tensor, Tensor]: ...


@dataclass(frozen=True)
class _Truth:
    reference: Reference | None
    random_value: float | None
    optimal_q: tuple[Tensor, Tensor] | None


class RolloutEvaluator(Scorer):
    """Plays `episodes` of each policy, from the same starts for all policies of a task."""

    def __init__(self, simulator: Simulator, seed: int = 0, episodes: int = 100) -> None:
        self._simulator, self._seed = simulator, seed
        self._episodes = check_int("evaluation.episodes", episodes, 2)
        check_memory("The episodes", episodes * 4000, "Lower evaluation.episodes.")
        self._length = simulator.episode_length or simulator.spec.horizon
        self._truths: dict[int, _Truth] = {}

    def cost(self, tasks: Sequence[int], policies: int) -> int:
        # The random policy is played once on each task that has a reference to compare it with.
        random = sum(self._simulator.reference(task) is not None for task in tasks)
        return (random + len(tasks) * policies) * self._episodes * self._length

    def score(
        self, tasks: Sequence[int], policies: Sequence[Levels], refit: Refit | None = None
    ) -> list[Score]:
        return [self._score(task, policy) for task, policy in zip(tasks, policies, strict=True)]

    def _score(self, task: int, policy: Levels) -> Score:
        def q_values(observations: Tensor, level: int) -> Tensor:
            q = policy[level - 1]
            return q.q_values(q.features(observations.to(q.heads.device)))[0].to(
                observations.device
            )

        greedy = self._simulator.spec.actions.greedy
        returns, steps, ended = self._play(task, lambda x, level: greedy(q_values(x, level)))
        truth = self._truth(task)
        extras: dict[str, float | None] = {
            "steps": float(steps.mean()),
            "terminated": float(ended.mean()),
        }
        if truth.optimal_q is not None:
            observations, best = truth.optimal_q
            estimates, bounds = q_values(observations, 1), policy[0].bounds
            if bounds is not None:
                estimates = estimates.clamp(*bounds[0].tolist())
            extras["q_error"] = float((estimates - best).abs().mean())
        return Score(
            value=float(returns.mean()),
            value_stderr=float(returns.std() / len(returns) ** 0.5),
            optimal_value=None if truth.reference is None else truth.reference.value,
            reference=None if truth.reference is None else truth.reference.name,
            random_value=truth.random_value,
            extras=extras,
        )

    def _truth(self, task: int) -> _Truth:
        if task not in self._truths:
            simulator, random_value = self._simulator, None
            reference = simulator.reference(task)
            if reference is not None:
                dice, actions = stream(self._seed, "random policy"), simulator.spec.actions
                played = self._play(task, lambda x, _: actions.sample(len(x), dice).to(x.device))
                random_value = float(played[0].mean())
            known = simulator.optimal_q(task) if isinstance(simulator, HasOptimalQ) else None
            self._truths[task] = _Truth(reference, random_value, known)
        return self._truths[task]

    def _play(self, task: int, act: Callable[[Tensor, int], Tensor]) -> Tensor:
        """Each episode's return, length and whether it terminated, `[3, episodes]`."""
        simulator = self._simulator
        generator = stream(self._seed, "rollouts", device=simulator.device)
        states = simulator.starts(task, self._episodes, generator)
        totals = torch.zeros(3, self._episodes, dtype=torch.float64, device=simulator.device)
        alive = torch.arange(self._episodes, device=simulator.device)
        for time in range(self._length):
            level = 1 if simulator.episode_length else time + 1
            step = simulator.step(
                task, states.handles, act(states.observations, level), level, generator
            )
            self.queries += len(alive)
            totals[0, alive] += simulator.spec.discount**time * step.rewards
            totals[1, alive] += 1
            totals[2, alive] = step.terminated.double()
            states, alive = step.next_states[~step.terminated], alive[~step.terminated]
            if not len(alive):
                break
        return totals
