"""Proves that a policy's mean return reaches a goal, by freezing it and playing it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any, Self

import numpy as np
from torch import Tensor

from mtrl.core.belief import ActingBelief, Assessment, Proof
from mtrl.core.errors import InputError
from mtrl.core.experience import Experience
from mtrl.core.policy import Policy, action_of
from mtrl.core.protocols import DataSource
from mtrl.linalg.confidence import lower_bound

# All frozen policies together are wrongly vouched for with this probability.
_ALPHA = 0.1
# A proof is planned for at most so many more episodes, also where their number is unknown.
_MOST_EPISODES = 200
# The return that led to a freezing counts so many times, lest a little bad luck end the attempt.
_PATIENCE = 3
# A proof is withdrawn if so many latest returns put their mean below it, at this level each.
_LATEST, _WITHDRAWAL = (8, 32, 128), 1e-3


class GoalSeeker(ActingBelief):
    """Lets a `belief` explore until its returns could prove the `goal`, and then plays its policy.

    The k-th frozen policy gets α / (k·(k + 1)), so that the bound holds however many are tried. One
    is given up when the episodes that are left could no longer prove the goal. The belief learns
    from every step throughout.

    An episode that was given up or overruled counts as the floor. Leaving it out would flatter the
    policy, as people step in where things go badly.

    Attributes:
        floor: The least return that is taken to be possible. It falls to any that is seen.
        returns: Those of the frozen policy's own episodes.
    """

    def __init__(
        self, belief: ActingBelief, goal: float, floor: float | None, episodes: int | None
    ) -> None:
        super().__init__(belief.spec, belief.seed, episodes)
        self.goal = goal
        self.floor = floor or 0.0
        # Without the sources' returns to go by, any step may pay the worst reward.
        steps = range(self.spec.horizon if floor is None else 0)
        self._span = sum(self.spec.discount**time for time in steps)
        self.returns: list[float] = []
        self._belief = belief
        self._levels: Sequence[Any] = ()
        self._attempts = 0
        # The return that led to the freezing, and whether this episode has kept to the policy.
        self._promise = 0.0
        self._obeyed = True

    @property
    def value_low(self) -> float | None:
        return self._bound(self.returns, self._attempts) if self.returns else None

    @property
    def reached(self) -> bool:
        return (low := self.value_low) is not None and low >= self.goal

    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> Any:
        if self._levels:
            return action_of(self._levels[self.time], observation, mask, self.previous(observation))
        return self._belief.act(observation, mask)

    def update(self, step: Experience) -> None:
        length = self._belief.time + 1
        self.floor = min(self.floor, self._span * step.reward)
        if self._levels:  # In a user's own loop, someone else may have chosen the action.
            previous = self._belief.previous(step.observation)
            action = action_of(self._levels[length - 1], step.observation, step.mask, previous)
            self._obeyed &= np.allclose(step.action, action, rtol=1e-4, atol=1e-6)
        self._belief.observe(step, self.shown)
        if not self.time:
            self._end_episode(self.episode_returns[-1])

    def _end_episode(self, value: float) -> None:
        self.floor = min(self.floor, value)
        if self.shown and not self._levels:
            return
        if self._levels and (self._obeyed or not self.reached):
            self.returns = [*self.returns, value if self._obeyed else self.floor]
        self._obeyed = True
        if self.reached and self._has_declined():
            self._levels, self.returns = (), []
        elif self._levels and not self.reached:
            likely = self.returns + [self._promise] * _PATIENCE
            if not self._could_prove(self.returns, likely, self._attempts):
                self._levels, self.returns = (), []
        elif not self._levels and self._could_prove([], [value], self._attempts + 1):
            self._levels = list(self._belief.plan().levels)
            self._attempts += 1
            self._promise = value

    def _has_declined(self) -> bool:
        """Whether the latest returns refute the goal, as they would if the task had changed."""
        losses = [-each for each in self.returns]
        highs = (-lower_bound(losses[-count:], min(losses), _WITHDRAWAL) for count in _LATEST)
        return min(highs) < self.goal

    def _could_prove(self, returns: list[float], likely: list[float], attempt: int) -> bool:
        """Whether `returns` would, if the episodes that are left went as the `likely` ones did."""
        left = _MOST_EPISODES
        if self.episodes is not None:
            left = min(self.episodes - sum(step.last for step in self.steps), left)
        foreseen = [*returns, *islice(cycle(likely), max(left, 0))]
        # With no episode left, what has been proved is worth more than a policy that is untried.
        return bool(returns) if left <= 0 else self._bound(foreseen, attempt) >= self.goal

    def _bound(self, returns: Sequence[float], attempt: int) -> float:
        return lower_bound(returns, self.floor, _ALPHA / (attempt * (attempt + 1)))

    def restarted(self) -> Self:
        seeker = super().restarted()
        seeker._belief = self._belief.restarted()
        seeker._obeyed = False
        seeker._end_episode(self.floor)
        return seeker

    def condition(self, data: DataSource) -> Self:
        raise InputError("transfer.goal is proved by episodes, which this target does not play.")

    def information(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self._belief.information(observations, actions)

    def plan(self) -> Policy[Any]:
        return Policy(self.spec, self._levels) if self._levels else self._belief.plan()

    def assess(self, policy: Policy[Any], draw: bool) -> Assessment:
        """A belief's regret is that of its present policy, and so says nothing of a frozen one."""
        assessment = self._belief.assess(policy, draw and not self._levels)
        proof = Proof(self.goal, self.value_low, self.floor, len(self.returns))
        return replace(assessment, proof=proof)

    def state(self) -> dict[str, Any]:
        kept = ("floor", "returns", "_levels", "_attempts", "_promise", "_obeyed")
        return {"belief": self._belief.state(), "goal": {name: vars(self)[name] for name in kept}}

    def load_state(self, state: Mapping[str, Any]) -> None:
        self._belief.restore(self.steps, state["belief"])
        vars(self).update(state["goal"])
