"""The online agent for continuous actions, on encoded observations."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mtrl.access.episodic import Experience, transitions_of
from mtrl.core.batches import Transitions
from mtrl.core.policy import Policy
from mtrl.core.seeding import seeded_globally, stream
from mtrl.core.simulator import Spec
from mtrl.models.neural.actor_critic import SoftActorCritic
from mtrl.models.neural.fitting import fitted
from mtrl.models.neural.planner import Control, Controller
from mtrl.models.neural.posterior import VectorPosterior
from mtrl.models.neural.training import improve, refitted, trusted_depth
from mtrl.representations.building import default_module

# A guess that pays one more standard deviation at each step may have e⁶ times the evidence against.
OPTIMISM = 6.0
# An agent on its own trains when an episode ends with so many new steps, or has reached so many.
_FEWEST, _MOST = 50, 250
# Fewer steps cannot tell that a task is unlike the sources.
_TELLING = 10


class Adapter:
    """Learns one task while acting, from the sources' `control` or, without one, from scratch.

    It finds the task's vector while the sources' model explains its steps. Once that fails it is
    `alone`, and trains the model and the pilot on those steps.

    Attributes:
        steps: All that it has observed.
    """

    def __init__(
        self, spec: Spec, control: Control | None, optimism: float = OPTIMISM, seed: int = 0
    ) -> None:
        assert spec.box is not None
        self.spec, self.control, self.optimism, self.seed = spec, control, optimism, seed
        self.steps, self.alone = list[Experience](), control is None
        self._box, self._own, self._time, self._trained = spec.box, control, 0, 0
        self._belief = VectorPosterior(control.model, control.prior) if control else None
        self._vector: Tensor | None = None

    @property
    def informed(self) -> bool:
        return self.control is not None

    @property
    def strange(self) -> bool:
        """Whether it has found the task to be unlike the sources."""
        return self.informed and self.alone

    def act(self, observation: np.ndarray) -> np.ndarray:
        """The same observation gets the same action `[m]` until the next `observe`."""
        dice = stream(self.seed, len(self.steps))
        if self._own is None:
            return self._box.sample(1, dice)[0].double().numpy()
        seen = torch.from_numpy(observation)[None]
        left = self.spec.horizon - self._time
        action = Controller(self._own, self._guess(self._own, seen), left).act(seen)
        if self.alone:  # A model learns what actions do only if they are not all foreseeable.
            noise = 0.2 * torch.randn(action.shape, generator=dice)
            action = self._box.from_unit(self._box.to_unit(action) + noise)
        return action[0].double().numpy()

    def observe(self, step: Experience) -> None:
        self._note(step)
        if (new := len(self.steps) - self._trained) >= (_MOST if self._time else _FEWEST):
            self._review(self._rows(self.steps), new)

    def settings(self) -> dict[str, Any]:
        """What `restored` needs besides its other arguments."""
        own = {"own": self._own, "vector": self._vector, "trained": self._trained}
        return {"control": self.control, "optimism": self.optimism, "alone": self.alone, **own}

    @classmethod
    def restored(
        cls, spec: Spec, settings: Mapping[str, Any], seed: int, steps: Sequence[Experience]
    ) -> "Adapter":
        """One that has observed `steps`, without training on them again."""
        found = cls(spec, settings["control"], settings["optimism"], seed)
        found.alone = settings["alone"]
        for step in steps:
            found._note(step)
        found._own, found._vector, found._trained = (
            settings[key] for key in ("own", "vector", "trained")
        )
        return found

    def take(self, rows: Transitions) -> "Adapter":
        """Learn from one task's `rows` at once, in place of any steps."""
        rows = rows.to(self._own.device) if self._own else rows
        if self._own and self._belief:
            self._belief.condition(self._own.model.units.batch(rows))
        if len(rows):
            self._review(rows, min(max(len(rows), _MOST), 40 * _MOST))
        return self

    def reviewed(self) -> "Adapter":
        """A copy whose first review has not waited for more steps."""
        found = copy.copy(self)
        if self._vector is None and len(self.steps) >= (_TELLING if self.informed else 1):
            found._review(self._rows(self.steps), _MOST)
        return found

    def policy(self) -> Policy[Controller]:
        """That of the likeliest task. With neither sources nor steps, it is arbitrary."""
        return self.reviewed()._policy()

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _policy(self) -> Policy[Controller]:
        control = self._own
        if control is None:
            with seeded_globally(self.seed, "untrained"):
                control = refitted(
                    default_module(self.spec, self.seed), self.spec, self._still(), 1
                )[0]
        return Policy(self.spec, control.levels(self._likeliest(control), self.spec.horizon))

    @torch.inference_mode(False)
    def _note(self, step: Experience) -> None:
        self.steps.append(step)
        self._time = 0 if step.last else (self._time + 1) % self.spec.horizon
        if self._own and self._belief and not self.alone:
            self._belief.condition(self._own.model.units.batch(self._rows([step])))

    def _likeliest(self, control: Control) -> Tensor:
        if self._vector is not None:
            return self._vector
        return self._belief.likeliest() if self._belief else control.prior.vectors

    @torch.no_grad()
    def _guess(self, control: Control, observations: Tensor) -> Tensor:
        """The vector `[1, K]` to act on: a likely one, under which this state is worth much.

        Nearing a guess's reward raises its value, so the agent keeps to it until it is refuted.
        """
        if self.alone or self._belief is None:
            return self._likeliest(control)
        means, weights = self._belief.components()
        state = control.model.units.states(observations.to(means))
        values = control.pilot.values(control.situations(state, means))
        hopes = values * (1 - control.pilot.discount)
        # A model's errors have heavy tails, so evidence against a guess counts by its logarithm.
        doubts = (weights.max() - weights).log1p()
        return means[(self.optimism * hopes - doubts).argmax()][None]

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _review(self, rows: Transitions, updates: int) -> None:
        """Train on the task's own `rows`, unless the sources explain them."""
        own, self._trained = self._own, len(self.steps)
        if own and self._belief and not self.alone:
            self.alone = self._belief.strange(own.model.units.batch(rows))
        if not self.alone:
            return
        with seeded_globally(self.seed, "review", len(rows)):
            if own is None or self.control is None:
                own = refitted(
                    own or default_module(self.spec, self.seed), self.spec, rows, updates
                )[0]
                model, vector = own.model, own.prior.vectors
            else:
                model, vector, _ = fitted(
                    own.model.covering(rows), self._likeliest(own), rows, updates
                )
            sac = SoftActorCritic(own.pilot)
            improve(sac, model, own.prior, vector, model.units.batch(rows), updates)
        depth, self._vector = trusted_depth(model, vector, rows, self.spec.horizon), vector
        self._own = replace(own, model=model, pilot=sac.pilot, depth=depth)

    def _rows(self, steps: list[Experience]) -> Transitions:
        rows = transitions_of([steps])
        return rows.to(self._own.device) if self._own else rows

    def _still(self) -> Transitions:
        """One step in which nothing happens."""
        zeros, action = np.zeros(self.spec.observation_shape, np.float32), np.array(self._box.low)
        return self._rows([Experience(zeros, action, 0.0, zeros, False, True)])
