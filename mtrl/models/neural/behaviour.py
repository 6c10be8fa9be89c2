"""How a source task acts while its steps are collected.

Some episodes follow the actor under the source's own task vector. The others are made of segments
that each follow a random source's vector or noise alone. That finds a sparse reward that others
have found elsewhere, and shows every source the states of the others, without which a difference
between their states could pass for one between the tasks.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mtrl.access.envs import Seen
from mtrl.core.box import Box
from mtrl.core.experience import Experience
from mtrl.core.simulator import Spec
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.q_network import greedy

# In place of a source's number: no z is followed.
NOISE = -1


def one_action(actions: torch.Tensor) -> Any:
    """The first of a batch, as an actor gives it: a number from 0, or `[m]` of float64."""
    return int(actions[0]) if actions.ndim == 1 else actions[0].double().cpu().numpy()


def batch_of(mask: np.ndarray | None, like: torch.Tensor) -> torch.Tensor | None:
    """A `mask [A]` as `[1, A]`, on the device of `like`."""
    return None if mask is None else torch.tensor(mask, device=like.device)[None]


class ActionNoise:
    """Ornstein-Uhlenbeck noise of a `size`: ε′ = ρ·ε + √(1 − ρ²)·N(0, I).

    Its correlation time 1 / (1 − ρ) is drawn log-uniformly from 1 to `longest_time` steps.
    """

    def __init__(self, size: int, longest_time: float, rng: np.random.Generator) -> None:
        self._rng = rng
        self._correlation = 1 - max(longest_time, 1) ** -rng.random()
        self._noise: np.ndarray = rng.standard_normal(size)

    def draw(self) -> np.ndarray:
        """The next ε, which is standard normal, `[m]`."""
        fresh = (1 - self._correlation**2) ** 0.5 * self._rng.standard_normal(len(self._noise))
        noise: np.ndarray = self._correlation * self._noise + fresh
        self._noise = noise
        return noise


class ExploringActor:
    """Plays one episode of a `task`. It is `on_task` if it follows that task's z throughout.

    Where it follows none, as without a `control`, a continuous action is tanh ε. A discrete one is
    the legal one with the largest ε, and so is held for a while. Now and then a random
    discrete action also interrupts the policy, for n steps with a probability of about 1 / n²
    (Dabney et al., 2021).

    Attributes:
        previous: The observation before the present one, if there is one.
    """

    def __init__(
        self,
        control: TrainedControl | None,
        task: int,
        spec: Spec,
        config: NeuralConfig,
        rng: np.random.Generator,
    ) -> None:
        self.control = control
        self.space = spec.space
        self.previous: np.ndarray | None = None
        self._known = len(control.prior.vectors) if control else 0
        share = config.unrelabelled_on_task_share
        share += (config.on_task_share - share) * (control.relabels if control else 1)
        self.on_task = rng.random() < share and task < self._known
        self._config = config
        self._horizon = spec.horizon
        self._rng = rng
        self._segment_left = spec.horizon if self.on_task or not control else 0
        rate = config.exploration_rate * config.exploration_spread ** rng.uniform(-1, 1)
        self._straying = 0.0 if spec.box else rate
        self._held = np.zeros(0)
        self._held_left = 0
        self._follow(task if self.on_task else NOISE)

    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> Any:
        return act_together([self], {0: (observation, mask)})[0]

    def observe(self, step: Experience) -> None:
        self.previous = step.observation

    def draw(self) -> tuple[int, np.ndarray]:
        """The source whose z the next step follows, or `NOISE`, and that step's ε `[m]`."""
        config, rng = self._config, self._rng
        if not self._segment_left:
            self._segment_left = 1 + int(rng.integers(max(self._horizon // config.min_segments, 1)))
            guided = rng.random() < config.guided_share
            self._follow(int(rng.integers(self._known)) if guided else NOISE)
        self._segment_left -= 1
        longest = config.max_held_steps
        if not self._held_left and rng.random() * math.log(longest) < self._straying:
            self._held = rng.standard_normal(self.space.size)
            self._held_left = int(1 / rng.uniform(1 / longest, 1))
        if self._held_left:
            self._held_left -= 1
            return NOISE, self._held
        return self._followed, self._noise.draw()

    def _follow(self, task: int) -> None:
        config = self._config
        time = (
            config.random_noise_time * self._horizon if task == NOISE else config.actor_noise_time
        )
        self._followed = task
        self._noise = ActionNoise(self.space.size, time, self._rng)


@torch.no_grad()
def act_together(actors: Sequence[ExploringActor], seen: Mapping[int, Seen]) -> dict[int, Any]:
    """The actions of those `actors` whose places `seen` has. They share one `control`.

    Each keeps its row of the batch when others have ended, so its action does not depend on them.
    """
    control, space = actors[0].control, actors[0].space
    present = np.zeros((len(actors), *next(iter(seen.values()))[0].shape), np.float32)
    previous = present.copy()
    followed = np.full(len(actors), NOISE)
    noises = np.zeros((len(actors), space.size), np.float32)
    masks = np.ones(noises.shape, bool)
    for place, (observation, mask) in seen.items():
        actor = actors[place]
        present[place] = observation
        previous[place] = observation if actor.previous is None else actor.previous
        followed[place], noises[place] = actor.draw()
        masks[place] = True if mask is None else mask
    device = control.device if control else None
    noise, tasks = (torch.as_tensor(each, device=device) for each in (noises, followed))
    legal = None if masks.all() else torch.as_tensor(masks, device=device)
    actions = noise.tanh() if isinstance(space, Box) else greedy(noise, legal)
    if control and (followed != NOISE).any():
        observations = np.concatenate([present, previous], 1) if control.history else present
        states = control.states(torch.as_tensor(observations, device=device))
        embeddings = control.prior.embed(control.prior.vectors[tasks])
        guided = control.actor_critic.sample(states, embeddings, noise, legal)
        actions = guided.where((tasks != NOISE)[:, None], actions)
    chosen = space.from_unit(actions).tolist()
    return {place: chosen[place] for place in seen}
