"""An agent for your own loop over a Gymnasium env."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import torch
from torch import nn

from mtrl.access.episodic import Experience, outcome_of, record_of, steps_of
from mtrl.core.errors import InputError, check_int
from mtrl.core.policy import Policy
from mtrl.core.simulator import Spec
from mtrl.files.layout import Layout
from mtrl.knowledge import Knowledge
from mtrl.methods.method import Solution
from mtrl.methods.online import Online, judged
from mtrl.models.neural.belief import Adapter
from mtrl.models.tabular.belief import Learner
from mtrl.runs import archive
from mtrl.runs.codecs import CODECS
from mtrl.runs.folder import write_json

AGENT, AGENT_STATE = "agent.json", "agent.safetensors"


class Agent:
    """Learns one new task while it acts. `mtrl.load(DIR).agent()` makes one from a run.

    Args:
        knowledge: From sources of any kind.
        env: The task's env or its `Layout`, of which only the spaces are read. Without it,
            observations are the sources' arrays and actions count from 0.
        episodes: How many it will have, if known. It explores less as they run out.
        seed: Decides between actions that are equally good.
        method: `Online(...)`, for other settings than the rehearsed ones.

    Example:
        >>> import mtrl
        >>> from mtrl.envs import grid_navi
        >>> knowledge = mtrl.explore(mtrl.LiveTasks(grid_navi, range(1), horizon=15), 300)
        >>> env = grid_navi(1)
        >>> agent, (observation, _) = Agent(knowledge, env, episodes=4), env.reset()
        >>> action = agent.act(observation)
        >>> following, reward, terminated, truncated, _ = env.step(action)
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
    ) -> None:
        if not isinstance(knowledge, Knowledge):
            raise InputError(f"The knowledge is {knowledge!r:.80}; it must come from mtrl.explore.")
        spec, method = knowledge.spec, method or Online()
        self._layout = layout_for(
            spec, Layout.plain(spec.observation_shape, spec.num_actions, spec.box), env
        )
        episodes = None if episodes is None else check_int("episodes", episodes)
        self._learner = method.learner(knowledge, spec, episodes, check_int("seed", seed, 0))
        practice = knowledge.practice if method.prior else None
        self._calibration = practice.calibration if practice else None
        self._tolerance = method.tolerance
        # That of the run's module, which the cells may use.
        self.recipe: Mapping[str, Any] | None = None

    def act(self, observation: Any) -> Any:
        """The action to take, as the env's own action space has it."""
        return self._layout.env_action(self._learner.act(self._layout.encode_one(observation)))

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool = False,
    ) -> None:
        """Learn from a step, whoever chose its action. One that is refused changes nothing.

        An episode ends with either flag, or after the horizon. Only `terminated` says that nothing
        more could have been earned.
        """
        layout, (reward, terminated, truncated) = (
            self._layout,
            outcome_of(reward, terminated, truncated),
        )
        action = layout.checked_action(action)
        before, after = layout.encode_one(observation), layout.encode_one(next_observation)
        step = Experience(before, action, reward, after, terminated, terminated or truncated)
        self._learner.observe(step)

    def policy(self) -> Policy[Any]:
        """The best policy so far, without exploration. It takes a batch of observations."""
        return self._learner.policy().for_users_of(self._layout)

    def solution(self) -> Solution:
        """`policy`, with its `gap_bound` and its `verdict` if the agent was rehearsed."""
        found = judged(self._learner, self._calibration, self._tolerance)
        return replace(found, policy=found.policy.for_users_of(self._layout))

    def save(self, folder: str | Path) -> None:
        """Write all that `mtrl.load(folder).agent()` needs to go on from this very step."""
        folder, learner = Path(folder).expanduser(), self._learner
        if (folder / "run.json").exists():
            raise InputError(f"{folder} holds a run. Save the agent to a folder of its own.")
        state = {
            "spec": learner.spec,
            "layout": self._layout.to_json(),
            "seed": learner.seed,
            "calibration": self._calibration,
            "tolerance": self._tolerance,
            "steps": record_of(learner.steps) if learner.steps else None,
            **learner.settings(),
        }
        archive.save(folder / AGENT_STATE, state)
        write_json(
            folder / AGENT,
            {"representation": self.recipe, "spec": CODECS["Spec"].store(learner.spec)},
        )

    @classmethod
    def restore(
        cls,
        folder: Path,
        module: Callable[[], nn.Module],
        episodes: int | None,
        seed: int | None,
        device: torch.device | str,
    ) -> "Agent":
        """Undo `save`. An `episodes` or a `seed` that is given replaces the saved one."""
        agent, state = cls.__new__(cls), archive.load(folder / AGENT_STATE, module, device)
        if episodes is not None:
            state["episodes"] = check_int("episodes", episodes)
        seed = state["seed"] if seed is None else check_int("seed", seed, 0)
        kind, steps = Adapter if state["spec"].box else Learner, state["steps"]
        agent._learner = kind.restored(state["spec"], state, seed, steps_of(steps) if steps else [])
        agent._layout, agent.recipe = Layout.from_json(state["layout"]), None
        agent._calibration, agent._tolerance = state["calibration"], state["tolerance"]
        return agent


def layout_for(spec: Spec, known: Layout, env: gymnasium.Env[Any, Any] | Layout | None) -> Layout:
    """How features of `spec`, which were learned with the layout `known`, read an `env`."""
    if isinstance(env, gymnasium.Env):
        own = Layout.from_space(env.observation_space, env.action_space)
        env = replace(known.reading(own), num_actions=own.num_actions)
    found = known if env is None else env
    if not isinstance(found, Layout):
        raise InputError(f"env is {env!r:.80}; it must be a gymnasium.Env.")
    if (found.observation_shape, found.num_actions) != (spec.observation_shape, spec.num_actions):
        raise InputError(
            f"The env has observations {list(found.observation_shape)} and {found.num_actions} "
            f"actions, but the sources had {list(spec.observation_shape)} and {spec.num_actions}."
        )
    if (found.box is None) != (spec.box is None):
        raise InputError("The env's actions and the sources' must both be continuous, or neither.")
    return found
