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
from mtrl.models.neural.adaptation import fine_tune, fit_single_task, optimistic_vector
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.planner import Controller, ControllerLevel, TrainedControl
from mtrl.models.neural.training import fit_model_and_prior
from mtrl.representations.building import default_module


class Adapter:
    """Learns one task while acting, from the sources' `control` or, without one, from scratch.

    It infers the task's vector while the sources' model explains its steps. Once that fails it is
    `fine_tuning`, and trains the model and the actor-critic on those steps.

    Args:
        config: How it acts and trains. By default that of `control`, or else the defaults.

    Attributes:
        steps: All that it has observed.
    """

    def __init__(
        self,
        spec: Spec,
        control: TrainedControl | None,
        config: NeuralConfig | None = None,
        seed: int = 0,
    ) -> None:
        assert spec.box is not None
        self.spec = spec
        self.control = control
        self.config = config or (control.config if control else NeuralConfig())
        self.seed = seed
        self.steps: list[Experience] = []
        self.fine_tuning = control is None
        self._box = spec.box
        self._time = 0
        self._reviewed_steps = 0
        # The sources' control, until fine-tuning replaces it and gives the task a vector.
        self._current = replace(control, config=self.config) if control else None
        self._vector: Tensor | None = None
        self._posterior = self._current.posterior() if self._current else None

    @property
    def informed(self) -> bool:
        return self.control is not None

    @property
    def out_of_distribution(self) -> bool:
        """Whether it has found the task to be unlike the sources."""
        return self.informed and self.fine_tuning

    def act(self, observation: np.ndarray) -> np.ndarray:
        """The same observation gets the same action `[m]` until the next `observe`."""
        generator = stream(self.seed, len(self.steps))
        if self._current is None:
            return self._box.sample(1, generator)[0].double().numpy()
        observations = torch.from_numpy(observation)[None]
        if self._posterior and not self.fine_tuning:
            vector = optimistic_vector(self._current, self._posterior, observations)
        else:
            vector = self._likeliest(self._current)
        action = Controller(self._current, vector).act(observations, self.spec.horizon - self._time)
        if self.fine_tuning:  # A model learns what actions do only if the state does not fix them.
            noise = self.config.fine_tune_noise * torch.randn(action.shape, generator=generator)
            action = self._box.from_unit(self._box.to_unit(action) + noise)
        return action[0].double().numpy()

    def observe(self, step: Experience) -> None:
        self._note(step)
        due = self.config.fine_tune_interval if self._time else self.config.fine_tune_min_steps
        if (new := len(self.steps) - self._reviewed_steps) >= due:
            self._review(self._rows(self.steps), new)

    def settings(self) -> dict[str, Any]:
        """What `restored` needs besides its other arguments."""
        return {
            "control": self.control,
            "config": self.config,
            "fine_tuning": self.fine_tuning,
            "current": self._current,
            "vector": self._vector,
            "reviewed_steps": self._reviewed_steps,
        }

    @classmethod
    def restored(
        cls, spec: Spec, settings: Mapping[str, Any], seed: int, steps: Sequence[Experience]
    ) -> "Adapter":
        """One that has observed `steps`, without training on them again."""
        adapter = cls(spec, settings["control"], settings["config"], seed)
        adapter.fine_tuning = settings["fine_tuning"]
        for step in steps:
            adapter._note(step)
        adapter._current = settings["current"]
        adapter._vector = settings["vector"]
        adapter._reviewed_steps = settings["reviewed_steps"]
        return adapter

    def take(self, rows: Transitions) -> "Adapter":
        """Learn from one task's `rows` at once, in place of any steps."""
        rows = rows.to(self._current.device) if self._current else rows
        if self._current and self._posterior:
            self._posterior.condition(self._current.model.normalizer.batch(rows))
        if len(rows):
            updates = max(len(rows), self.config.fine_tune_interval)
            self._review(rows, min(updates, self.config.max_fine_tune_updates))
        return self

    def reviewed(self) -> "Adapter":
        """A copy whose first review has not waited for more steps."""
        adapter = copy.copy(self)
        fewest = self.config.ood_min_steps if self.informed else 1
        if self._vector is None and len(self.steps) >= fewest:
            adapter._review(self._rows(self.steps), self.config.fine_tune_interval)
        return adapter

    def policy(self) -> Policy[ControllerLevel]:
        """That of the likeliest task. With neither sources nor steps, it is arbitrary."""
        return self.reviewed()._policy()

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _policy(self) -> Policy[ControllerLevel]:
        control = self._current
        if control is None:
            with seeded_globally(self.seed, "untrained"):
                module = default_module(self.spec, self.seed)
                control, _ = fit_model_and_prior(module, self.spec, self._still(), 1, self.config)
        return Policy(self.spec, control.levels(self._likeliest(control), self.spec.horizon))

    @torch.inference_mode(False)
    def _note(self, step: Experience) -> None:
        self.steps.append(step)
        self._time = 0 if step.last else (self._time + 1) % self.spec.horizon
        if self._current and self._posterior and not self.fine_tuning:
            self._posterior.condition(self._current.model.normalizer.batch(self._rows([step])))

    def _likeliest(self, control: TrainedControl) -> Tensor:
        if self._vector is not None:
            return self._vector
        return self._posterior.likeliest() if self._posterior else control.prior.vectors

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _review(self, rows: Transitions, updates: int) -> None:
        """Train on the task's own `rows`, unless the sources explain them."""
        current = self._current
        self._reviewed_steps = len(self.steps)
        if current and self._posterior and not self.fine_tuning:
            batch = current.model.normalizer.batch(rows)
            self.fine_tuning = self._posterior.out_of_distribution(batch)
        if not self.fine_tuning:
            return
        with seeded_globally(self.seed, "review", len(rows)):
            if current and self.informed:
                trained = fine_tune(current, self._likeliest(current), self.spec, rows, updates)
            else:
                earlier = current or default_module(self.spec, self.seed)
                trained = fit_single_task(earlier, self.spec, rows, updates, self.config)
        self._current, self._vector = trained

    def _rows(self, steps: list[Experience]) -> Transitions:
        rows = transitions_of([steps])
        return rows.to(self._current.device) if self._current else rows

    def _still(self) -> Transitions:
        """One step in which nothing happens."""
        zeros, action = np.zeros(self.spec.observation_shape, np.float32), np.array(self._box.low)
        return self._rows([Experience(zeros, action, 0.0, zeros, False, True)])
