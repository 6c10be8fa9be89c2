"""Evaluation by playing episodes, for simulators without tables."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from mtrl.core.errors import check_int, check_memory
from mtrl.core.seeding import stream
from mtrl.core.simulator import Simulator
from mtrl.evaluation.score import Levels, Refit, Score, Scorer


class RolloutEvaluator(Scorer):
    """Plays `episodes` of each policy, from the same starts for all policies of a task."""

    def __init__(self, simulator: Simulator, seed: int = 0, episodes: int = 100) -> None:
        self._simulator, self._seed = simulator, seed
        self._episodes = check_int("evaluation.episodes", episodes, 2)
        check_memory("The episodes", episodes * 4000, "Lower evaluation.episodes.")
        self._length = simulator.episode_length or simulator.spec.horizon
        # What is known of a task is worked out once, for all of its policies.
        self._reference, self._optimal_q = cache(simulator.reference), cache(simulator.optimal_q)
        self._random_value = cache(self._play_randomly)

    def cost(self, tasks: Sequence[int], policies: int) -> int:
        # The random policy is played once on each task that has a reference to compare it with.
        random = sum(self._reference(task) is not None for task in tasks)
        return (random + len(tasks) * policies) * self._episodes * self._length

    def score(
        self, tasks: Sequence[int], policies: Sequence[Levels], refit: Refit | None = None
    ) -> list[Score]:
        return [self._score(task, policy) for task, policy in zip(tasks, policies, strict=True)]

    def _score(self, task: int, policy: Levels) -> Score:
        greedy = self._simulator.spec.actions.greedy
        returns, steps, ended = self._play(task, lambda x, level: greedy(policy[level - 1].at(x)))
        extras = {"steps": float(steps.mean()), "terminated": float(ended.mean())}
        if (known := self._optimal_q(task)) is not None:
            observations, best = known
            estimates, bounds = policy[0].at(observations), policy[0].bounds
            if bounds is not None:
                estimates = estimates.clamp(*bounds[0].tolist())
            extras["q_error"] = float((estimates - best).abs().mean())
        reference = self._reference(task)
        return Score(
            value=float(returns.mean()),
            value_stderr=float(returns.std() / len(returns) ** 0.5),
            optimal_value=None if reference is None else reference.value,
            reference=None if reference is None else reference.name,
            random_value=None if reference is None else self._random_value(task),
            extras=extras,
        )

    def _play_randomly(self, task: int) -> float:
        """The mean return of uniformly random actions."""
        dice, actions = stream(self._seed, "random policy"), self._simulator.spec.actions
        returns, _, _ = self._play(task, lambda x, _: actions.sample(len(x), dice).to(x.device))
        return float(returns.mean())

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
