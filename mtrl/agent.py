"""An agent for your own loop over a Gymnasium env."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import gymnasium
import numpy as np
import torch
from torch import nn

from mtrl.access.descriptors import checked_descriptor
from mtrl.access.envs import blaming, layout_for_env, outcome_of
from mtrl.access.interaction import Snapshot
from mtrl.access.protocol import plain_layout
from mtrl.core.belief import ActingBelief
from mtrl.core.errors import InputError, check_int
from mtrl.core.experience import Experience
from mtrl.core.handover import Acting
from mtrl.core.jumps import starts_anew
from mtrl.core.policy import Policy
from mtrl.core.simulator import Spec
from mtrl.files.fields import MASK, OBS
from mtrl.files.layout import Layout
from mtrl.knowledge import Knowledge
from mtrl.methods.adaptive import judge
from mtrl.methods.method import Solution
from mtrl.methods.online import Online
from mtrl.models.prior import Learner
from mtrl.runs.agents import AgentState, read_agent, write_agent

_JUMPED = (
    "An observation was not the one that the step before it had entered, and was taken for the "
    "start of a new episode. Call agent.reset() when you give up an episode."
)


@dataclass(frozen=True)
class _Reading:
    """What the env's object `given` held when it was read, and the actions that were `legal`."""

    given: object
    encoded: np.ndarray
    legal: np.ndarray | None
    had_mask: bool


class Agent:
    """Learns one new task while it acts. `mtrl.load(DIR).agent()` makes one from a run.

    Args:
        knowledge: From sources of any kind.
        env: The task's env or its `Layout`, of which only the spaces are read. Without it, they
            are those of the sources.
        episodes: How many it will have, if known. It explores less as they run out.
        seed: Decides between actions that are equally good.
        method: `Online(...)`, for other settings than the rehearsed ones.
        descriptor: The numbers that you know about the task, if the sources were described alike.
        controller: Your present way to act. It is called at each episode's start, and gives a
            function from observation to action. `act` follows it for as long as `acting` says so.

    Example:
        >>> import mtrl
        >>> from mtrl.envs import grid_navi
        >>> knowledge = mtrl.explore(mtrl.LiveTasks(grid_navi, range(1), horizon=15), 300)
        >>> env = grid_navi(1)
        >>> agent, (observation, info) = Agent(knowledge, env, episodes=4), env.reset()
        >>> action = agent.act(observation, mask=info.get("action_mask"))
        >>> following, reward, terminated, truncated, info = env.step(action)
        >>> agent.observe(observation, action, reward, following, terminated, truncated)
    """

    def __init__(
        self,
        knowledge: Knowledge,
        env: gymnasium.Env[Any, Any] | Layout | None = None,
        *,
        episodes: int | None = None,
        seed: int = 0,
        method: Online | None = None,
        descriptor: Any = None,
        controller: Callable[[], Callable[[Any], Any]] | None = None,
    ) -> None:
        if not isinstance(knowledge, Knowledge):
            raise InputError(f"The knowledge is {knowledge!r:.80}; it must come from mtrl.explore.")
        spec, method = knowledge.spec, method or Online()
        layout = layout_for(spec, knowledge.layout or plain_layout(spec), env)
        episodes = None if episodes is None else check_int("episodes", episodes)
        learner = method.learner(knowledge, spec, method.unit, episodes)
        if descriptor is not None:
            learner = learner.described(checked_descriptor(descriptor))
        self._begin(learner, layout, check_int("seed", seed, 0), controller)

    def _begin(
        self,
        learner: Learner,
        layout: Layout,
        seed: int,
        controller: Callable[[], Callable[[Any], Any]] | None,
    ) -> None:
        self._controller = controller
        self._handover = learner.handover if controller else None
        self._rule: Callable[[Any], Any] | None = None
        self._learner = learner
        self._layout = layout
        self._belief = cast(ActingBelief, learner.belief(seed))
        self._jumped = False
        self._present: _Reading | None = None
        # Those of the run's module and model, by which a saved agent is built again.
        self.recipes: Mapping[str, Any] = {}

    @property
    def acting(self) -> Acting:
        """Who chooses the actions of the present episode: "controller" or "agent"."""
        return self._acting(self._belief)

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The action to take, as the env's own action space has it.

        A `mask`, such as `info["action_mask"]`, is 0 for the actions that may not be taken.
        """
        reading = self._read_again(observation) if mask is None else self._read(observation, mask)
        if not reading.had_mask and f"{OBS}.{MASK}" in (each.name for each in self._layout.fields):
            raise InputError(f"The observation lacks its {MASK!r}. Give that, or pass mask=.")
        if reading.legal is not None and not reading.legal.any():
            raise InputError("The mask allows no action.")
        self._present = reading
        belief = self._belief
        if starts_anew(belief.steps, reading.encoded, belief.spec.flags):
            belief = belief.restarted()
        if self._controller and self._acting(belief) == "controller":
            if self._rule is None or not belief.time:
                with blaming("The controller failed. It gets no argument, and returns a function."):
                    self._rule = self._controller()
            return self._rule(observation)
        return self._layout.env_action(belief.act(reading.encoded, reading.legal))

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool = False,
        next_mask: Any = None,
    ) -> None:
        """Learn from a step, whoever chose its action. One that is refused changes nothing.

        An episode ends with either flag, or after the horizon. Only `terminated` says that nothing
        more could have been earned. `next_mask` is the mask that came with `next_observation`.
        """
        reward, terminated, truncated = outcome_of(reward, terminated, truncated)
        action = self._layout.checked_action(action)
        # An env may have written the next observation into the very array that held this one.
        before = self._present
        if before is None or before.given is not observation:
            before = self._read_again(observation)
        after = self._read(next_observation, next_mask)
        last = terminated or truncated
        if self._layout.legal and before.had_mask and not (after.had_mask or last):
            raise InputError(
                "The sources' observations hold flags for the legal actions, so a state is known "
                "only with its mask. Pass that of the next observation as next_mask."
            )
        if starts_anew(self._belief.steps, before.encoded, self._belief.spec.flags):
            self.reset()
            self._jumped = True
        step = Experience(
            observation=before.encoded,
            action=action,
            reward=reward,
            entered=after.encoded,
            terminated=terminated,
            last=last,
            mask=before.legal,
            next_mask=after.legal if after.legal is not None and after.legal.any() else None,
        )
        self._belief.observe(step, shown=self.acting == "controller")
        self._present = after if self._belief.time else None

    def reset(self) -> None:
        """Give up the present episode, as when the env was reset early. Its steps stay known."""
        if self._belief.time:
            self._belief = self._belief.restarted()
        self._present = None

    def policy(self) -> Policy[Any]:
        """The best policy so far, without exploration. It takes a batch of observations."""
        return self._belief.plan().for_users_of(self._layout)

    def solution(self) -> Solution:
        """`policy`, with its `gap_bound` and its `verdict` if the agent was rehearsed."""
        returns = self._belief.episode_returns
        snapshot = Snapshot(self._belief, len(returns), returns=returns, handover=self._handover)
        solution = judge(snapshot, self._learner)
        warnings = [*solution.warnings, _JUMPED] if self._jumped else solution.warnings
        return replace(
            solution, policy=solution.policy.for_users_of(self._layout), warnings=warnings
        )

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write all that `mtrl.load(folder).agent()` needs to go on from this very step.

        An agent that is already there is replaced only if this one has all of its steps, or with
        `overwrite`.
        """
        state = AgentState(
            learner=self._learner,
            layout=self._layout,
            seed=self._belief.seed,
            steps=self._belief.steps,
            belief=self._belief.state(),
        )
        write_agent(Path(folder).expanduser(), state, self.recipes, overwrite)

    @classmethod
    def restore(
        cls,
        folder: Path,
        module: Callable[[], nn.Module],
        episodes: int | None,
        seed: int | None,
        device: torch.device | str,
        controller: Callable[[], Callable[[Any], Any]] | None = None,
    ) -> "Agent":
        """Undo `save`. An `episodes` or a `seed` that is given replaces the saved one."""
        state = read_agent(folder, module, device)
        learner = state.learner
        if episodes is not None:
            learner = replace(learner, episodes=check_int("episodes", episodes))
        seed = state.seed if seed is None else check_int("seed", seed, 0)
        agent = cls.__new__(cls)
        agent._begin(learner, state.layout, seed, controller)
        agent._belief.restore(state.steps, state.belief)
        return agent

    def _acting(self, belief: ActingBelief) -> Acting:
        return self._handover.acting(belief.episode_returns) if self._handover else "agent"

    def _read(self, observation: Any, mask: Any) -> _Reading:
        return _Reading(
            given=observation,
            encoded=self._layout.encode_one(observation, mask),
            legal=self._layout.mask_of(observation, mask),
            had_mask=mask is not None or _holds_mask(observation),
        )

    def _read_again(self, observation: Any) -> _Reading:
        """An observation that came without a mask. If it is the present one, that one's holds."""
        present = self._present
        if present is not None and present.had_mask and not _holds_mask(observation):
            reading = self._read(observation, present.legal)
            if np.array_equal(reading.encoded, present.encoded):
                return reading
        return self._read(observation, None)


def layout_for(spec: Spec, known: Layout, env: gymnasium.Env[Any, Any] | Layout | None) -> Layout:
    """How features of `spec`, which were learned with the layout `known`, read an `env`."""
    layout = known if env is None else env
    if isinstance(env, gymnasium.Env):
        layout = layout_for_env(env, known)
        try:
            layout.encode_one(copy.deepcopy(env.observation_space).sample())
        except InputError as error:
            raise InputError(f"The env's observations are not like the sources'. {error}") from None
    if not isinstance(layout, Layout):
        raise InputError(f"env is {env!r:.80}; it must be a gymnasium.Env.")
    if layout.num_actions != spec.num_actions:
        raise InputError(
            f"The env has {layout.num_actions} actions, but the sources had {spec.num_actions}."
        )
    if layout.observation_shape != spec.observation_shape:
        raise InputError(
            f"The env has observations {list(layout.observation_shape)}, but the sources had "
            f"{list(spec.observation_shape)}."
        )
    return layout


def _holds_mask(observation: Any) -> bool:
    return isinstance(observation, Mapping) and MASK in observation
