"""One task under the neural model: a posterior over its vector, until fine-tuning replaces that."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.belief import UNLIKE, ActingBelief, Assessment, Typical
from mtrl.core.experience import Experience, random_action, transitions_of
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource
from mtrl.core.seeding import seeded_globally, stream
from mtrl.core.simulator import Spec
from mtrl.models.neural.adaptation import (
    fine_tune,
    fit_single_task,
    optimistic_vector,
    with_best_scale,
)
from mtrl.models.neural.behaviour import batch_of, one_action
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.distillation import distilled
from mtrl.models.neural.family import fit_model_and_prior
from mtrl.models.neural.modules import default_module
from mtrl.models.neural.normalizer import NormalizedBatch
from mtrl.models.neural.planner import Controller, ControllerLevel, levels_of
from mtrl.models.neural.poor_episodes import longest_streak
from mtrl.models.neural.q_network import greedy
from mtrl.models.neural.recall import known_ways, recalled_q_values
from mtrl.models.neural.rounds import td_update_ratio


class NeuralBelief(ActingBelief):
    """Starts from the sources' `control` or, without one, from scratch.

    It infers the task's vector while the sources' model explains its transitions. Once that fails,
    or its episodes return no more than the worst source's, it is `fine_tuning`, and trains the
    model and the actor-critic on them. Its plan stays the sources' until that has done as well.

    Args:
        distilled_at: Gives the states at which a plan's search is taught to its actor, if any.

    Attributes:
        misfit: The median of the sources' model's `relative_errors` over the task's steps, at the
            worst output. It stays as it is once fine-tuning has begun.
    """

    def __init__(
        self,
        spec: Spec,
        control: TrainedControl | None,
        config: NeuralConfig,
        seed: int = 0,
        descriptor: Tensor | None = None,
        distilled_at: Typical = dict,
    ) -> None:
        super().__init__(spec, seed, episodes=None)
        self._distilled_at = distilled_at
        # A task's first few steps could not show whether the previous observation helps.
        self.config = config.with_values(history=False) if config.history == "auto" else config
        self.informed = control is not None
        self.fine_tuning = control is None
        self.misfit = 0.0
        self._held_out_misfit = control.held_out_misfit if control else 0.0
        # The sources' control, until fine-tuning replaces it and gives the task a vector.
        self._control = replace(control, config=config, reward_scales=None) if control else None
        self._source_scales = control.reward_scales if control else None
        self._sources = self._control
        self._vector: Tensor | None = None
        self._posterior = self._control.posterior(descriptor) if self._control else None
        self._reviewed_steps = 0
        # The steps before its own. Where another's actions lead is no reason to fine-tune.
        self._shown_steps = 0
        # Those of whole episodes, and how many of them had begun when fine-tuning did.
        self._returns: Sequence[float] = ()
        self._untuned_episodes = 0
        # Transitions that came from `condition`, and wait for a review.
        self._given: list[Transitions] = []
        self._final: NeuralBelief | None = None

    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> Any:
        generator, control, box = stream(self.seed, len(self.steps)), self._control, self.spec.box
        # A model learns what actions do only if the state does not fix them.
        strays = self.fine_tuning and not box
        if control is None or (strays and _draw(generator) < self.config.exploration_rate):
            return np.asarray(random_action(self.spec, mask, generator))[()]
        if sources := self._recalling():
            recalled = recalled_q_values(sources, self.steps, self.spec.horizon, observation)
            if recalled is not None:
                return one_action(greedy(recalled, batch_of(mask, recalled)).argmax(1))
        if control.history:
            observation = np.concatenate([observation, self.previous(observation)])
        observations = torch.from_numpy(observation)[None].to(control.device)
        legal = batch_of(mask, observations)
        if self._posterior and not self.fine_tuning:
            vector = optimistic_vector(control, self._posterior, observations, legal)
        else:
            vector = self._likeliest(control)
        action = Controller(control, vector)(observations, self.spec.horizon - self.time, legal)
        if self.fine_tuning and box:
            noise = self.config.fine_tune_noise * torch.randn(action.shape, generator=generator)
            action = box.from_unit(box.to_unit(action.cpu()) + noise)
        return one_action(action)

    def update(self, step: Experience) -> None:
        config = self.config
        if not self._rescale():
            self._infer_from_step(len(self.steps) - 1)
        if self.shown and self.informed and not self.fine_tuning:
            self._shown_steps = self._reviewed_steps = len(self.steps)
        due = config.fine_tune_interval
        if not self.time:
            self._end_episode()
            due = 1 if self.fine_tuning and self._control else config.fine_tune_min_steps
        if (new := len(self.steps) - self._reviewed_steps) >= due:
            self._review(self._rows(self.steps), max(new, config.min_fine_tune_updates))

    def _end_episode(self) -> None:
        if self.shown:
            return
        self._returns = (*self._returns, self.episode_returns[-1])
        if not self.fine_tuning and self._poor_streaks() >= self.config.poor_episodes:
            self.fine_tuning, self._untuned_episodes = True, len(self._returns)

    def _poor_streaks(self) -> int:
        """Its longest run of poor episodes, in units of the shortest one that is more than luck."""
        if not self._sources or self._sources.poor_return is None:
            return 0
        return longest_streak(self._returns, self._sources.poor_return) // self._sources.poor_streak

    def condition(self, data: DataSource) -> Self:
        rows = data.transitions(1)
        rows = rows.to(self._control.device) if self._control else rows
        belief = copy.copy(self)
        belief.steps = [*self.steps]
        belief._given = [*self._given, rows]
        if not belief._rescale(always=True):
            belief._infer(rows)
        return belief

    @torch.no_grad()
    def information(self, observations: Tensor, actions: Tensor) -> Tensor:
        """The information gain about the vector, along the moves that the belief expects."""
        if self._control is None or self._posterior is None:
            return observations.new_zeros(len(observations))
        model, device = self._control.model, self._control.device
        states = self._control.states(observations.to(device))
        actions = model.normalizer.space.to_unit(actions.to(device))
        deltas = model.deltas(model.encode(states, actions), self._posterior.likeliest())
        outcomes = states.new_zeros(len(states), 2)
        batch = NormalizedBatch(outcomes[:, 0].long(), states, actions, deltas, outcomes)
        return self._posterior.information_gain(batch)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def plan(self) -> Policy[ControllerLevel]:
        """That of the likeliest task. With neither sources nor data, it is arbitrary."""
        belief = self._reviewed()
        control, horizon = belief._control, self.spec.horizon
        sources = self._recalling()
        ways = known_ways(sources, self.steps, self.episode_returns, horizon) if sources else None
        if self._sources and self._posterior and self._tuning_is_unproven():
            vector = self._posterior.likeliest()
            return Policy(self.spec, levels_of(self._sources, vector, horizon, ways))
        if control is None:
            with seeded_globally(self.seed, "untrained"):
                module = default_module(self.spec, self.config, self.seed)
                control, _ = fit_model_and_prior(module, self.spec, self._still(), 1, self.config)
        vector = belief._likeliest(control)
        if states := self._distilled_at():
            control = distilled(control, vector, states[1], horizon)
        return Policy(self.spec, levels_of(control, vector, horizon, ways))

    def assess(self, policy: Policy[Any], draw: bool) -> Assessment:
        """Nothing bounds the gap to the best of a continuum of policies.

        A few steps in states that no source reached call for fine-tuning on any task. One is unlike
        the sources only if its typical step is fitted badly, and far worse than any held-out one's.
        """
        limit = max(self.config.ood_ratio * self._held_out_misfit, 1.0)
        unlike = self.informed and self._reviewed().fine_tuning and self._reviewed().misfit > limit
        warnings = [UNLIKE] if unlike else []
        doubts = self.check_horizon()
        return Assessment(
            doubts=doubts,
            familiar=not unlike,
            warnings=warnings,
            unbounded=self.informed,
            kappa=self._posterior.kappa() if self._posterior else None,
        )

    def state(self) -> dict[str, Any]:
        return {
            "fine_tuning": self.fine_tuning,
            "misfit": self.misfit,
            "control": self._control,
            "vector": self._vector,
            "reviewed_steps": self._reviewed_steps,
            "shown_steps": self._shown_steps,
            "returns": list(self._returns),
            "untuned_episodes": self._untuned_episodes,
            "evidence": self._posterior and self._posterior.evidence,
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        self.fine_tuning = state["fine_tuning"]
        self.misfit = state["misfit"]
        if self._posterior and "evidence" in state:
            self._posterior.evidence = state["evidence"]
        else:  # The steps themselves are all the evidence that there is.
            for number in range(len(self.steps)):
                self._infer_from_step(number)
        self._shown_steps = state.get("shown_steps", 0)
        self._returns = state.get("returns", ())
        self._untuned_episodes = state.get("untuned_episodes", 0)
        self._control = state["control"]
        if self._sources and self._control:
            self._sources = replace(self._sources, reward_scales=self._control.reward_scales)
        self._vector = state["vector"]
        self._reviewed_steps = state["reviewed_steps"]

    def _recalling(self) -> Controller | None:
        """The sources' policy, on which recall builds once the task has had a poor streak."""
        sources, posterior = self._sources, self._posterior
        if not (sources and posterior and self._poor_streaks()) or self.spec.box or sources.history:
            return None
        return Controller(replace(sources, depth=0), posterior.likeliest())

    def _tuning_is_unproven(self) -> bool:
        """Whether no fine-tuned episode has ended, or the latest returned less than those before.

        One episode that strays into unknown states starts it, and its steps alone can ruin a skill.
        """
        count, split = self.config.poor_episodes, self._untuned_episodes
        before, after = self._returns[:split][-count:], self._returns[split:][-count:]
        if not (self.fine_tuning and before):
            return False
        return not after or fmean(after) < fmean(before)

    def _rescale(self, always: bool = False) -> bool:
        """Find the task's reward scale and its posterior anew, if the sources have several.

        That is due when the steps or the largest reward have doubled.
        """
        control, posterior, scales = self._control, self._posterior, self._source_scales
        if not (scales and control and posterior) or self.fine_tuning:
            return False
        sizes = [0.0, 0.0, *(abs(step.reward) for step in self.steps)]
        if not (always or len(self.steps).bit_count() == 1 or sizes[-1] > 2 * max(sizes[:-1])):
            return False
        self._control, self._posterior = with_best_scale(control, posterior, scales, self._all())
        self._sources, self._final = self._control, None
        return True

    def _infer_from_step(self, number: int) -> None:
        history = self._control is not None and self._control.history
        context = int(history and number > 0 and not self.steps[number - 1].last)
        self._infer(self._rows(self.steps[number - context : number + 1]), context)

    @torch.inference_mode(False)
    def _infer(self, rows: Transitions, context: int = 0) -> None:
        """Update the posterior. So many first `rows` are only the `context` of the others."""
        self._final = None
        if self._control and self._posterior and not self.fine_tuning:
            rows = self._control.scaled(self._control.encoded(rows))
            batch = self._control.model.normalizer.batch(rows[context:])
            self._posterior = self._posterior.condition(batch)

    def _reviewed(self) -> "NeuralBelief":
        """A copy whose review has not waited for more data."""
        if self._final is None:
            config, belief = self.config, copy.copy(self)
            given = sum(map(len, self._given))
            fewest = config.ood_min_steps if self.informed else 1
            if given or (self._vector is None and len(self.steps) - self._shown_steps >= fewest):
                if config.fine_tune_imitation:  # A log gets as many updates as the sources' did.
                    given = round(given * td_update_ratio(self.spec, config))
                updates = min(max(given, config.fine_tune_interval), config.max_fine_tune_updates)
                belief._review(self._all(), updates)
            self._final = belief
        return self._final

    def _likeliest(self, control: TrainedControl) -> Tensor:
        if self._vector is not None:
            return self._vector
        return self._posterior.likeliest() if self._posterior else control.prior.vectors

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _review(self, rows: Transitions, updates: int) -> None:
        """Train on the task's own `rows`, unless the sources explain them."""
        control = self._control
        self._reviewed_steps = len(self.steps)
        if control and self._posterior and not self.fine_tuning:
            batch = control.model.normalizer.batch(control.scaled(control.encoded(rows)))
            errors = self._posterior.relative_errors(batch[self._shown_steps :])
            self.fine_tuning = bool((errors.mean(0) > 1).any())
            self._untuned_episodes = len(self._returns) + bool(self.time)
            self.misfit = float(errors.median(0).values.max())
        if not self.fine_tuning:
            return
        with seeded_globally(self.seed, "review", len(rows)):
            if control and self.informed:
                trained = fine_tune(control, self._likeliest(control), self.spec, rows, updates)
            else:
                earlier = control or default_module(self.spec, self.config, self.seed)
                trained = fit_single_task(earlier, self.spec, rows, updates, self.config)
        self._control, self._vector = trained

    def _all(self) -> Transitions:
        return Transitions.join(self._given + ([self._rows(self.steps)] if self.steps else []))

    def _rows(self, steps: Sequence[Experience]) -> Transitions:
        rows = transitions_of([steps])
        return rows.to(self._control.device) if self._control else rows

    def _still(self) -> Transitions:
        """One step in which nothing happens."""
        zeros = np.zeros(self.spec.observation_shape, np.float32)
        action = np.array(self.spec.box.low) if self.spec.box else 0
        return self._rows([Experience(zeros, action, 0.0, zeros, False, True)])


def _draw(generator: torch.Generator) -> float:
    return float(torch.rand((), generator=generator))
