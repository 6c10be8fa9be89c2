"""Tasks that are reached through Gymnasium's `reset` and `step` alone, with every step counted."""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from mtrl.access.journal import Journal, Key, Record
from mtrl.access.meter import Meter
from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError, check_int
from mtrl.core.seeding import derive_seed
from mtrl.core.simulator import Spec
from mtrl.files.layout import Layout

Env = gymnasium.Env[Any, Any]


@dataclass(frozen=True, slots=True)
class Experience:
    """One step, with encoded observations. The `last` ends its episode.

    Its action is a number from 0, or a continuous one as `[m]` of float64.
    """

    observation: np.ndarray
    action: Any
    reward: float
    entered: np.ndarray
    terminated: bool
    last: bool


class Actor(Protocol):
    def act(self, observation: np.ndarray) -> Any: ...

    def observe(self, step: Experience) -> None: ...


def return_of(steps: Sequence[Experience], discount: float) -> float:
    return math.fsum(discount**time * step.reward for time, step in enumerate(steps))


def record_of(steps: Sequence[Experience]) -> Record:
    """The steps as one tensor for each field."""
    columns = {name: [getattr(step, name) for step in steps] for name in Experience.__slots__}
    return {name: torch.from_numpy(np.array(values)) for name, values in columns.items()}


def steps_of(record: Record) -> list[Experience]:
    """Undo `record_of`."""
    columns = (record[name].cpu() for name in Experience.__slots__)
    values = (each.numpy() if each.ndim > 1 else each.tolist() for each in columns)
    return [Experience(*row) for row in zip(*values, strict=True)]


def transitions_of(tasks: Sequence[Sequence[Experience]]) -> Transitions:
    """The steps of each task, in their order."""
    record, sizes = record_of([*itertools.chain(*tasks)]), torch.tensor([*map(len, tasks)])
    before = (torch.repeat_interleave(sizes), record["observation"], record["action"])
    return Transitions(
        *before, record["reward"], record["entered"], record["terminated"], len(tasks)
    )


class LiveTasks:
    """Some tasks of a Gymnasium family, numbered from 0. An episode lasts at most `horizon` steps.

    Args:
        make: Gives the env of a task. It is called once for each, when that is first needed.
        indices: The tasks that these are.
        seed: With `purpose`, decides the seed of every `reset`.
        layout: How observations are encoded. By default it follows from the env's spaces.
        meter: Is charged for each step, and may refuse it.

    Attributes:
        queries: How many steps each task has taken.
        places: As in `Tasks`.

    Example:
        >>> from mtrl.envs import grid_navi
        >>> LiveTasks(grid_navi, range(40), horizon=15).spec.num_actions
        5
    """

    def __init__(
        self,
        make: Callable[[int], Env],
        indices: Iterable[int],
        horizon: int,
        discount: float = 1.0,
        seed: int = 0,
        purpose: str = "source",
        *,
        layout: Layout | None = None,
        meter: Meter | None = None,
    ) -> None:
        self.indices = [check_int("A task", index, 0) for index in indices]
        if not self.indices:
            raise InputError("There are no tasks; at least one is needed.")
        self.num_tasks, self.seed, self.device = len(self.indices), seed, torch.device("cpu")
        self.queries, self.places = [0] * self.num_tasks, list(range(self.num_tasks))
        self.task_ids: list[str | None] = [None] * self.num_tasks
        self._make, self._purpose, self._meter = make, purpose, meter or Meter()
        self._envs: dict[int, Env] = {}
        self._journal: Journal | None = None
        self._section = ""
        first = self._env(self.indices[0])
        own = Layout.from_space(first.observation_space, first.action_space)
        self.layout = own if layout is None else layout.reading(own)
        self.spec = Spec(
            self.layout.observation_shape, own.num_actions, horizon, discount, box=own.box
        )
        self._counts = [(self.queries, 0)]

    def __len__(self) -> int:
        return self.num_tasks

    def fingerprints(self) -> list[str | None]:
        return self.task_ids

    def observations(self, levels: Sequence[int], count: int) -> torch.Tensor:
        raise InputError("A live task shows no state unless a step is paid for.")

    def open(
        self, journal: Journal | None = None, purpose: str | None = None, section: str = ""
    ) -> "LiveTasks":
        """The same tasks with a count of their own, and a `section` of `journal` if given."""
        view = copy.copy(self)
        view.queries = [0] * self.num_tasks
        view._counts = [*self._counts, (view.queries, 0)]
        view._journal, view._purpose = journal or self._journal, purpose or self._purpose
        view._section = section
        return view

    def part(self, places: range) -> "LiveTasks":
        view, own = copy.copy(self), slice(places.start, places.stop)
        view.indices, view.places, view.task_ids = (
            self.indices[own],
            self.places[own],
            self.task_ids[own],
        )
        view.num_tasks, view.queries = len(places), [0] * len(places)
        view._counts = [
            *((c, first + places.start) for c, first in self._counts),
            (view.queries, 0),
        ]
        return view

    def check_like(self, other: "LiveTasks") -> None:
        """Refuse these tasks if their spaces are not those of the `other` ones."""
        _check_spaces(self.indices[0], self._env(self.indices[0]), other._env(other.indices[0]))

    def close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()

    def episode(
        self, task: int, key: Key, actor: Actor, most: int | None = None
    ) -> list[Experience]:
        """Have `actor` play the episode called `key`, for at `most` so many steps.

        What a journal has of it is shown to the actor and not paid for again. An episode that was
        cut off cannot be taken up where it was, so the actor sees it end. With `most`, that was the
        episode. Otherwise a whole one is wanted, and it begins anew.
        """
        length = min(most or self.spec.horizon, self.spec.horizon)
        for attempt in itertools.count():
            name = "/".join(map(str, (self.seed, self._purpose, self.indices[task], *key, attempt)))
            steps = self._recalled(name)
            self._count(task, len(steps))
            if not steps:
                return self._play(task, name, actor, length)
            for step in (*steps[:-1], replace(steps[-1], last=True)):
                actor.observe(step)
            if steps[-1].last or most:
                break
        return steps

    def _recalled(self, name: str) -> list[Experience]:
        steps: list[Experience] = []
        while self._journal and (
            record := self._journal.recall(f"{self._section}{name}/{len(steps)}")
        ):
            steps += steps_of(record)
        return steps

    def _play(self, task: int, name: str, actor: Actor, length: int) -> list[Experience]:
        """A target's steps are charged and journalled one by one, and a source's by the episode."""
        index, steps, kept, owed = self.indices[task], list[Experience](), 0, 0
        env, dear = self._env(index), index in self._meter.targets
        bounds = spaces.flatten_space(env.observation_space)

        def keep() -> None:
            nonlocal kept
            if self._journal and steps[kept:]:
                self._journal.remember(
                    f"{self._section}{name}/{kept}", lambda: record_of(steps[kept:])
                )
            kept = len(steps)

        try:
            with _blaming(index, "reset"):
                answer: Any = env.reset(seed=derive_seed(name) >> 32)
                observation = self._seen(env, bounds, _parts(answer, "observation", "info")[0])
            while not (steps and steps[-1].last):
                action = self.layout.env_action(actor.act(observation))
                taken = self.layout.own_action(action)
                if dear:
                    self._meter.charge({index: 1})
                owed += not dear
                self._count(task, 1)
                with _blaming(index, f"step {len(steps) + 1} of an episode"):
                    answer = env.step(action)
                    seen, *rest, _ = _parts(answer, *_STEP)
                    entered, (reward, ends, cut) = self._seen(env, bounds, seen), outcome_of(*rest)
                last = ends or cut or len(steps) + 1 == length
                steps.append(Experience(observation, taken, reward, entered, ends, last))
                if dear:
                    keep()
                actor.observe(steps[-1])
                observation = entered
        finally:
            if owed:
                self._meter.charge({index: owed})
            keep()
        return steps

    def _count(self, task: int, steps: int) -> None:
        for counts, first in self._counts:
            counts[first + task] += steps

    def _env(self, index: int) -> Env:
        if index not in self._envs:
            with _blaming(index, "the call that makes it"):
                env = self._make(index)
                if not isinstance(env, gymnasium.Env):
                    raise InputError(f"It is a {type(env).__name__}; it must be a gymnasium.Env.")
            self._envs[index], first = env, next(iter(self._envs.values()), env)
            _check_spaces(index, env, first)
        return self._envs[index]

    def _seen(self, env: Env, bounds: Any, observation: Any) -> np.ndarray:
        encoded = self.layout.encode_one(observation)
        # `contains` would refuse a right value for its dtype.
        flat = np.asarray(spaces.flatten(env.observation_space, observation), np.float64)
        slack = 1e-5 * (1 + np.abs(flat))
        if (flat + slack < bounds.low).any() or (flat - slack > bounds.high).any():
            raise InputError(
                f"The observation {observation!r:.200} lies outside {env.observation_space}."
            )
        return encoded


_STEP = ("observation", "reward", "terminated", "truncated", "info")


def _check_spaces(task: int, env: Env, other: Env) -> None:
    own, theirs = (Layout.from_space(e.observation_space, e.action_space) for e in (env, other))
    if own != theirs:
        raise InputError(
            f"Task {task} has the spaces {env.observation_space} and {env.action_space}, but "
            f"another has {other.observation_space} and {other.action_space}. All tasks must "
            "share their shapes, categories and actions."
        )


def _parts(answer: Any, *names: str) -> Any:
    if not isinstance(answer, tuple | list) or len(answer) != len(names):
        raise InputError(f"It returned {answer!r:.200}; it must return ({', '.join(names)}).")
    return answer


def outcome_of(reward: Any, terminated: Any, truncated: Any) -> tuple[float, bool, bool]:
    """A step's reward and flags as plain values, if they are valid."""
    number, *flags = (np.asarray(each) for each in (reward, terminated, truncated))
    if number.size != 1 or number.dtype.kind not in "biuf" or not math.isfinite(number.item()):
        raise InputError(f"The reward is {reward!r:.200}; it must be one finite number.")
    if any(flag.size != 1 or flag.item() not in (0, 1) for flag in flags):
        raise InputError(
            f"terminated is {terminated!r:.80} and truncated is {truncated!r:.80}; "
            "each must be True or False."
        )
    return float(number.item()), bool(flags[0].item()), bool(flags[1].item())


@contextmanager
def _blaming(task: int, where: str) -> Iterator[None]:
    """Name the task and the call in whatever an env raises or gets wrong."""
    try:
        yield
    except Exception as error:
        cause = str(error)
        if not isinstance(error, InputError):
            frame = error.__traceback__
            while frame and frame.tb_next:
                frame = frame.tb_next
            place = f" at {frame.tb_frame.f_code.co_filename}:{frame.tb_lineno}" if frame else ""
            cause = f"It raised {type(error).__name__}{place}: {error}"
        raise EnvError(f"The env of task {task} failed in {where}. {cause}") from error


class EnvError(InputError):
    """A user's env raised an error or gave an invalid answer. Earlier steps are not affected."""
