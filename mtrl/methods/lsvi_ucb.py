"""LSVI-UCB (Jin, Yang, Wang and Jordan, 2020) on the learned features, as a baseline."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from mtrl.access.episodic import LiveTasks
from mtrl.access.protocol import unit_of
from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError, check_float, check_int
from mtrl.core.experience import Experience, transitions_of
from mtrl.core.features import Features
from mtrl.core.policy import Policy
from mtrl.core.protocols import Sampler
from mtrl.core.seeding import derive_seed
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.knowledge import Knowledge
from mtrl.methods.method import OnFeatures, Solution
from mtrl.models.linear.bases import inputs_of
from mtrl.models.linear.model import LinearPrior
from mtrl.models.tabular.explorer import best_of


class LSVIUCB(OnFeatures):
    """Q_h = ⟨φ, w_h⟩ + β·‖φ‖ in Λ⁻¹, with w_h fitted anew before each episode.

    Three changes help it. All levels share their rows, and Λ grows after every step, so that one
    episode does not repeat a new pair. The theory's β explores far too long, so it is a `bonus`
    times H times the range of the sources' rewards.
    """

    live = True

    def __init__(self, bonus: float = 0.01, ridge: float = 0.3) -> None:
        self.bonus = check_float("bonus", bonus)
        self.ridge = check_float("ridge", ridge, open=True)

    def cost(self, spec: Spec, budget: int) -> int:
        return budget * spec.horizon

    def actor(self, knowledge: Knowledge, spec: Spec, seed: int) -> "_Actor":
        return _Actor(self, knowledge, spec, np.random.default_rng(seed))

    def solve(
        self, knowledge: Knowledge, targets: Any, budget: int | None, sampler: Sampler
    ) -> list[Solution]:
        if unit_of(targets) != "episodes":
            raise InputError("LSVIUCB plays episodes, so it needs mtrl.LiveTasks.")
        self.check_model(knowledge.prior_for("queries").model)
        episodes = check_int("transfer.episodes", budget)
        return [self._solve(knowledge, targets, task, episodes) for task in range(len(targets))]

    def _solve(
        self, knowledge: Knowledge, targets: LiveTasks, task: int, episodes: int
    ) -> Solution:
        actor = self.actor(knowledge, targets.spec, derive_seed(targets.seed, targets.places[task]))
        returns = list(targets.returns(task, actor, episodes))
        return Solution(Policy(targets.spec, actor.fit(0.0)[0]), returns=returns)


class _Actor:
    def __init__(
        self, method: LSVIUCB, knowledge: Knowledge, spec: Spec, rng: np.random.Generator
    ) -> None:
        self._features, self._spec, self._rng = knowledge.features[0], spec, rng
        prior = cast(LinearPrior, knowledge.priors["linear"]).stages[1]
        low, high = self._range = prior.rewards.tolist()
        self._beta = method.bonus * spec.horizon * (high - low or abs(high) or 1)
        self._device = prior.units.device
        sources = prior.pool.states[..., : knowledge.sources[0].heads.shape[-1]]
        self._ridge = method.ridge * float(sources.square().sum(-1).mean())
        self._steps: list[Experience] = []
        self._time = 0

    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> int:
        if not self._time:
            self._levels, self._inverse = self.fit(self._beta)
        states = self._features(torch.tensor(observation, device=self._device)[None])
        values = self._levels[self._time].q_values(states)[0]
        values += self._beta * _width(states, self._inverse)
        action = best_of(
            np.where(True if mask is None else mask, values[0].cpu(), -np.inf), self._rng
        )
        chosen = torch.tensor([action], device=self._device)
        row, inverse = states.chosen(chosen)[0].double(), self._inverse[int(states.blocks(chosen))]
        gain = inverse @ row
        inverse -= torch.outer(gain, gain) / (1 + row @ gain)
        return action

    def observe(self, step: Experience) -> None:
        self._steps.append(step)
        self._time = 0 if step.last else self._time + 1

    def fit(self, beta: float) -> tuple[list[QFunction], Tensor]:
        """Each level's heads, and Λ⁻¹, `[C, k, k]`."""
        blank = torch.zeros(1, *self._spec.observation_shape)
        rows = transitions_of([self._steps]) if self._steps else Transitions.none(blank)
        rows = rows.to(self._device)
        here, ahead = (
            self._features(torch.cat([blank.to(each), each]))[1:]
            for each in (rows.observations, rows.next_observations)
        )
        inputs = inputs_of(here, rows.actions, here.of_states(), None)
        gram = inputs.moments(inputs.values)
        gram.diagonal(dim1=1, dim2=2).add_(self._ridge)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
        bonus = beta * _width(ahead, inverse)
        legal = ahead.legal if rows.next_legal is None else rows.next_legal
        ahead = replace(ahead, values=ahead.values.double(), legal=legal)
        values, levels, (low, high) = torch.zeros_like(rows.rewards), [], self._range
        for left in range(1, self._spec.horizon + 1):
            labels = rows.rewards + self._spec.discount * values * ~rows.terminated
            heads = (inverse @ inputs.moments(labels[:, None]))[None, :, :, 0]
            levels.append(QFunction(self._features, heads))
            values = ahead.masked(ahead.q_values(heads)[0] + bonus).amax(1)
            values = values.clamp(min(low, left * low), max(high, left * high))
        return levels[::-1], inverse


def _width(states: Features, inverse: Tensor) -> Tensor:
    """‖φ‖ in Λ⁻¹, `[B, A]`."""
    rows = states.by_action().double().transpose(0, 1)
    return (rows @ inverse * rows).sum(2).clamp(min=0).sqrt().T
