"""Evaluation by playing episodes, for simulators without tables."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from mtrl.access.journal import Record, checksum, step_record
from mtrl.access.meter import Meter
from mtrl.access.origin import centre, prepare
from mtrl.core.errors import InputError, check_int, check_memory
from mtrl.core.policy import needs_history
from mtrl.core.seeding import stream
from mtrl.core.simulator import Simulator, States
from mtrl.evaluation.score import Levels, Refit, Score, Scorer
from mtrl.files.layout import Layout


def check_episodes(episodes: int) -> int:
    if check_int("evaluation.episodes", episodes, 0) == 1:
        raise InputError("evaluation.episodes is 1; it must be at least 2, or 0 for none.")
    check_memory("The episodes", episodes * 4000, "Lower evaluation.episodes.")
    return episodes


class RolloutEvaluator(Scorer):
    """Plays `episodes` of each policy, from the same starts for all policies of a task."""

    def __init__(
        self,
        simulator: Simulator,
        seed: int = 0,
        episodes: int = 100,
        meter: Meter | None = None,
        layout: Layout | None = None,
    ) -> None:
        self._simulator, self._seed, self._meter = simulator, seed, meter or Meter()
        self._layout = layout
        self.episodes = check_episodes(episodes)
        self._length = simulator.episode_length or simulator.spec.horizon
        self._asked = Counter[str]()
        # What is known of a task is worked out once, for all of its policies.
        self._reference, self._optimal_q = cache(simulator.reference), cache(simulator.optimal_q)
        self._random_value = cache(self._play_randomly)

    def cost(self, tasks: Sequence[int], policies: int) -> int:
        # The random policy is played once on each task that has a reference to compare it with.
        random = sum(self._reference(task) is not None for task in tasks)
        return (random + len(tasks) * policies) * self.episodes * self._length

    def score(
        self, tasks: Sequence[int], policies: Sequence[Levels], refit: Refit | None = None
    ) -> list[Score]:
        return [self._score(task, policy) for task, policy in zip(tasks, policies, strict=True)]

    def _score(self, task: int, policy: Levels) -> Score:
        value = stderr = None
        returns = torch.zeros(0)
        extras: dict[str, float | None] = {"steps": None, "terminated": None}
        if self.episodes:
            history = needs_history(policy[0])
            returns, steps, ended = self._play(task, lambda x, h: policy[h - 1].act(x), history)
            value, stderr = float(returns.mean()), float(returns.std() / len(returns) ** 0.5)
            extras = {"steps": float(steps.mean()), "terminated": float(ended.mean())}
        if (known := self._optimal_q(task)) is not None:
            observations, best = known
            estimates, bounds = policy[0].at(prepare(observations, self._layout)), policy[0].bounds
            if bounds is not None:
                estimates = estimates.clamp(*bounds[0].tolist())
            extras["q_error"] = float((estimates - best).abs().mean())
        reference = self._reference(task)
        return Score(
            value=value,
            value_stderr=stderr,
            optimal_value=None if reference is None else reference.value,
            reference=None if reference is None else reference.name,
            random_value=self._random_value(task) if reference and self.episodes else None,
            extras=extras,
            returns=returns.tolist(),
        )

    def _play_randomly(self, task: int) -> float:
        """The mean return of uniformly random actions."""
        dice, actions = stream(self._seed, "random policy"), self._simulator.spec.space
        returns, _, _ = self._play(task, lambda x, _: actions.sample(len(x), dice).to(x.device))
        return float(returns.mean())

    def _play(
        self, task: int, act: Callable[[Tensor, int], Tensor], history: bool = False
    ) -> Tensor:
        """Each episode's return, length and whether it terminated, `[3, episodes]`."""
        simulator = self._simulator
        generator = stream(self._seed, "rollouts", device=simulator.device)
        states = centre(simulator.starts(task, self.episodes, generator), self._layout)
        totals = torch.zeros(3, self.episodes, dtype=torch.float64, device=simulator.device)
        alive, size = torch.arange(self.episodes, device=simulator.device), simulator.max_batch
        previous = states.observations
        for time in range(self._length):
            level = 1 if simulator.episode_length else time + 1
            seen = torch.cat([states.observations, previous], 1) if history else states.observations
            batches = zip(states.handles.split(size), act(seen, level).split(size), strict=True)
            parts = [self._step(task, *each, level, (time, n)) for n, each in enumerate(batches)]
            step = {key: torch.cat([p[key] for p in parts]).to(alive.device) for key in parts[0]}
            self.queries += len(alive)
            totals[0, alive] += simulator.spec.discount**time * step["rewards"]
            totals[1, alive] += 1
            totals[2, alive] = step["terminated"].double()
            going = ~step["terminated"]
            previous = states.observations[going]
            states, alive = States(step["handles"], step["observations"])[going], alive[going]
            if not len(alive):
                break
        return totals

    def _step(
        self, task: int, handles: Tensor, actions: Tensor, level: int, place: tuple[int, int]
    ) -> Record:
        """One call, or its journalled answer. Its noise depends on its `place` in the rollout."""

        def call() -> Record:
            generator = stream(self._seed, "rollouts", *place, device=self._simulator.device)
            self._meter.charge({task: len(actions)})
            step = self._simulator.step(task, handles, actions, level, generator)
            return step_record(replace(step, next_states=centre(step.next_states, self._layout)))

        if self.journal is None:
            return call()
        key = "/".join(map(str, (task, *place, checksum([handles]), checksum([actions]))))
        # Two policies that act alike each pay, so a run costs the same whether or not it resumes.
        self._asked[key] += 1
        return self.journal.remember(f"{key}/{self._asked[key]}", call)
