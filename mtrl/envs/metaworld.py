"""Meta-World (Yu et al., 2019; McLean et al., 2025), as an ordinary family of live envs."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import gymnasium
import numpy as np

from mtrl.access.controller import Teacher
from mtrl.core.errors import InputError, check_choice, check_int
from mtrl.envs.episodic import Episodic

_BENCHMARKS = ("MT1", "MT10", "MT50", "ML1", "ML10")
_GOAL = slice(-3, None)


class MetaWorld(Episodic):
    """In MT1, MT10 and MT50 a task is a class, and each episode has one of its 50 visible goals.

    In ML1 and ML10 a task is one hidden goal. The sources are training goals, with the classes in
    turn, and the targets are test goals.

    Args:
        name: The class of MT1 or ML1, such as `push-v3`.
        demonstrations: The episodes of Meta-World's scripted expert on each source. They count as
            steps, and no target has the expert.
    """

    def __init__(
        self,
        *,
        horizon: int,
        benchmark: str,
        name: str | None = None,
        demonstrations: int = 0,
        discount: float = 1.0,
        workers: int = 1,
        seed: int = 0,
        num_sources: int | None = None,
        num_targets: int = 0,
    ) -> None:
        check_int("env.horizon", horizon, maximum=500)
        check_choice("env.benchmark", benchmark, _BENCHMARKS)
        if (name is None) == (benchmark in ("MT1", "ML1")):
            raise InputError(
                "MT1 and ML1 need env.name, such as push-v3, and the others take none."
            )
        if benchmark.startswith("MT") and num_targets:
            raise InputError(f"{benchmark} has no held-out tasks. Set target.tasks=0.")
        sources, targets = _tasks(benchmark, name, seed)
        check_int("source.tasks", num_sources or 1, maximum=len(sources))
        check_int("target.tasks", num_targets, 0, len(targets))
        tasks = [*sources[:num_sources], *targets[:num_targets]]
        super().__init__(
            horizon=horizon,
            make=f"{__name__}.make",
            num_tasks=len(tasks),
            kwargs={"tasks": tasks},
            discount=discount,
            names=[label for label, _ in tasks],
            workers=workers,
        )
        if demonstrations:
            self.teacher = Teacher(_Experts(tasks), demonstrations)


# A task's name, and the tasks of Meta-World that it stands for, each a placing of the goal.
_Task = tuple[str, Sequence[Any]]


class _Goals(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Meta-World ignores the seed of a reset, so this draws one of the `goals` by it."""

    def __init__(self, goals: Sequence[Any]) -> None:
        super().__init__(_metaworld().ALL_V3_ENVIRONMENTS[goals[0].env_name]())
        self._goals = goals
        # Its own bounds of a visible goal are 0.
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (39,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        goal = self._goals[int(np.random.default_rng(seed).integers(len(self._goals)))]
        self.env.set_task(goal)  # type: ignore[attr-defined]
        return self.env.reset()


def make(task: int, tasks: Sequence[_Task]) -> gymnasium.Env[Any, Any]:
    return _Goals(tasks[task][1])


class _Experts:
    """Meta-World's scripted policies, which are told a goal that the observation hides."""

    def __init__(self, tasks: Sequence[_Task]) -> None:
        self._tasks = tasks
        self._hidden: dict[int, np.ndarray] = {}

    def __call__(self, task: int) -> Callable[[np.ndarray], np.ndarray]:
        from metaworld.policies import ENV_POLICY_MAP

        goals = self._tasks[task][1]
        policy = ENV_POLICY_MAP[goals[0].env_name]()
        if len(goals) == 1 and task not in self._hidden:
            with _Goals(goals) as env:
                env.reset()
                self._hidden[task] = np.array(env.get_wrapper_attr("_target_pos"))

        def act(observation: np.ndarray) -> np.ndarray:
            seen = observation.copy()
            seen[_GOAL] = self._hidden.get(task, seen[_GOAL])
            # The expert warns of actions that the env would clip.
            with warnings.catch_warnings(action="ignore"):
                return np.asarray(np.clip(policy.get_action(seen), -1, 1))

        return act


@cache
def _tasks(benchmark: str, name: str | None, seed: int) -> tuple[list[_Task], list[_Task]]:
    """The training tasks and the test tasks."""
    metaworld = _metaworld()
    named = [] if name is None else [check_choice("env.name", name, metaworld.ALL_V3_ENVIRONMENTS)]
    suite = getattr(metaworld, benchmark)(*named, seed=seed % 2**31)

    def tasks(goals: Sequence[Any], role: str) -> list[_Task]:
        by_class: dict[str, list[Any]] = {}
        for goal in goals:
            by_class.setdefault(goal.env_name, []).append(goal)
        if benchmark.startswith("MT"):
            return list(by_class.items())
        turns = enumerate(zip(*by_class.values(), strict=True))
        return [(f"{goal.env_name} {role} {n}", [goal]) for n, turn in turns for goal in turn]

    return tasks(suite.train_tasks, "train"), tasks(suite.test_tasks, "test")


def _metaworld() -> Any:
    try:
        import metaworld
    except ImportError:
        raise InputError(
            "env=metaworld needs Meta-World: pip install 'mtrl-linear-mdp[metaworld]'"
        ) from None
    return metaworld
