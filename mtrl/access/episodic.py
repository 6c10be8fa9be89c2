"""Tasks that are reached through Gymnasium's `reset` and `step` alone, with every step counted."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, Self

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from mtrl.access.controller import Controller, Teacher
from mtrl.access.envs import Env, Envs, Seen, maker_of
from mtrl.access.episode_journal import keep_steps, recall_steps
from mtrl.access.journal import Journal, Key
from mtrl.access.live_logs import LiveLogs, read_live_log
from mtrl.access.lockstep import Choose, Episode, play_together
from mtrl.access.meter import LimitError, Meter
from mtrl.access.task_set import TaskSet, checked_names
from mtrl.core.batches import Transitions
from mtrl.core.episodes import has_settled
from mtrl.core.errors import InputError
from mtrl.core.experience import (
    Actor,
    Experience,
    RandomActor,
    begins_with,
    return_of,
)
from mtrl.core.seeding import derive_seed
from mtrl.core.simulator import Spec
from mtrl.files import Layout

# A source's steps are charged together, as a charge can cost more than a step. This many seconds of
# them are the most that a kill leaves uncounted.
_UNCHARGED = 0.1


@dataclass(frozen=True)
class Play:
    """The episode of a `task` that is called `key`, by an `actor`, for at `most` so many steps.

    One that is played `until_settled` is cut off once its reward has stopped changing.
    """

    task: int
    key: Key
    actor: Actor
    most: int | None = None
    until_settled: bool = False


class LiveTasks(TaskSet):
    """Some tasks of a Gymnasium family, numbered from 0. An episode lasts at most `horizon` steps.

    Actions that `info["action_mask"]`, or an observation's `action_mask`, rules out are not taken.
    The envs are closed by `close`, at the end of a `with` block, or when the tasks are dropped.
    Dropping them spares an env behind a user's wrapper with a `reset`, as tasks may share that one.

    If the very first observation has large float64 numbers, its episode is played at random, and
    gives the layout its origin. Targets take the origin of their sources.

    Args:
        make: Gives a new env for a task. It is called once for each, when that is first needed. It
            may also be a list of envs, a `SyncVectorEnv` or an `AsyncVectorEnv`, whose positions
            are the tasks.
        indices: The tasks that these are.
        seed: With `purpose`, decides the seed of every `reset`.
        layout: How observations are encoded. By default it follows from the env's spaces.
        meter: Is charged for each step, and may refuse it.
        action_bounds: `(low, high)`, for a Box of actions that has no bounds of its own.
        describe: Gives the numbers that you know about a task, such as its masses, in any units.
        workers: How many processes make and step the envs. With 1, this one does.
        names: One for each of the `indices`.
        controller: Your present way to act. It is called with a task's number at each episode's
            start, and gives a function from observation to action. On sources its episodes start
            the learning. On targets it acts until the agent has shown that it is better.
        logs: Logs or demonstrations of these tasks, as a `Log` or in a form of `read_log`.

    Attributes:
        queries: How many steps each task has taken.
        places: As in `Tasks`.
        markov: Whether an observation is known to be the whole state, as a simulator's must be.

    Example:
        >>> from mtrl.envs import grid_navi
        >>> LiveTasks(grid_navi, range(40), horizon=15).spec.num_actions
        5
    """

    unit = "episodes"
    markov = False

    def __init__(
        self,
        make: Callable[[int], Env] | Sequence[Env] | VectorEnv[Any, Any, Any],
        indices: Iterable[int],
        horizon: int,
        discount: float = 1.0,
        seed: int = 0,
        purpose: str = "source",
        *,
        layout: Layout | None = None,
        meter: Meter | None = None,
        action_bounds: Any = None,
        describe: Callable[[int], Any] | None = None,
        workers: int = 1,
        names: Sequence[str] | None = None,
        controller: Controller | Teacher | None = None,
        logs: Any = None,
    ) -> None:
        make, last = maker_of(make, workers)
        super().__init__(indices, last, seed, purpose, None, meter, describe)
        self.device = torch.device("cpu")
        self.task_id: Callable[[int], str | None] = lambda index: None
        self.envs = Envs(make, self.indices[0], layout, action_bounds)
        layout = self.envs.layout
        self.spec = Spec(
            layout.observation_shape,
            layout.num_actions,
            horizon,
            discount,
            box=layout.box,
            flags=layout.flags,
        )
        self._section = ""
        self._names = dict(zip(self.indices, checked_names(names, self.indices), strict=True))
        self.teacher = Teacher(controller) if callable(controller) else controller
        self.demonstrated_returns: dict[int, list[float]] = {}
        self.logs: LiveLogs | None = None
        if logs is not None:
            self.logs = LiveLogs(read_live_log(logs, layout), self.indices, self.names, purpose)
        for index in self.indices[1:2]:  # Two tasks that share an env are refused before any step.
            self.envs[index]

    @property
    def layout(self) -> Layout:
        return self.envs.layout

    @property
    def names(self) -> list[str]:
        """Each task's, which is its number unless the user gave one."""
        return [self._names[index] for index in self.indices]

    def logged(self, tasks: Sequence[int]) -> Transitions | None:
        """The user's logs of these `tasks`, which the rows number from 0. They cost no step."""
        indices = [self.indices[task] for task in tasks]
        return self.logs.rows(indices, self.envs) if self.logs else None

    def use_origin(self, layout: Layout | None) -> None:
        """Centre observations as `layout` does, here and in every view of these tasks."""
        self.envs.use_origin(layout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the envs. A later episode makes new ones."""
        self.envs.close()

    def fingerprints(self) -> list[str | None]:
        return [self.task_id(index) for index in self.indices]

    def observations(self, levels: Sequence[int], count: int) -> torch.Tensor:
        raise InputError("A live task shows no state unless a step is paid for.")

    def open(
        self, journal: Journal | None = None, purpose: str | None = None, section: str = ""
    ) -> Self:
        """The same tasks with a count of their own, and a `section` of `journal` if given."""
        view = super().open(journal)
        view._purpose = purpose or self._purpose
        view._section = section
        return view

    def check_like(self, other: "LiveTasks") -> None:
        """Refuse these tasks if their spaces are not those of the `other` ones."""
        other.envs.check_beside(self.indices[0], self.envs[self.indices[0]])

    def returns(
        self, task: int, actor: Actor | Callable[[], Actor], episodes: int
    ) -> Iterator[float]:
        """That of each episode, of the `actor` or of the one that it gives for each.

        They end early if an interruption has used up `target.limit`.
        """
        for episode in range(episodes):
            try:
                steps = self.episode(task, (episode,), actor() if callable(actor) else actor)
            except LimitError:
                if not episode:
                    raise
                return
            yield return_of(steps, self.spec.discount)

    def random_walk(self, task: int, number: int, most: int) -> np.ndarray:
        """The observations `[n, ...]` that at `most` so many random steps enter, in one episode.

        The steps are counted. They are not journalled, and give the layout no origin.
        """
        index, seed = self.indices[task], derive_seed(self.seed, "walk", number)
        actor, entered = RandomActor(self.spec, seed), []
        observation, mask = self.envs.reset(index, seed >> 32)
        for time in range(1, min(most, self.spec.horizon) + 1):
            action = self.layout.env_action(actor.act(observation, mask))
            self._meter.charge({index: 1})
            self._count(task, 1)
            self.envs.begin_step(index, action, time)
            (observation, mask), _, terminated, truncated = self.envs.step(index, action, time)
            entered.append(observation)
            if terminated or truncated:
                break
        return np.array(entered)

    def episode(
        self, task: int, key: Key, actor: Actor, most: int | None = None
    ) -> list[Experience]:
        """Have `actor` play the episode called `key`, for at `most` so many steps.

        One that the journal has is shown to the actor, and not paid for again. One that was cut
        off is played anew from the same seed, so a seeded env goes on as if nothing had happened.
        Where it goes otherwise, the actor is also shown the earlier steps, unless `most` is given.
        """
        return self.episodes([Play(task, key, actor, most)])[0]

    def episodes(
        self, plays: Sequence[Play], choose: Choose | None = None
    ) -> list[list[Experience]]:
        """An `episode` of each of several tasks, which step together where their envs allow it.

        `choose` gives the actions of several plays at once, in place of each actor's `act`.
        """

        def in_turn(seen: Mapping[int, Seen]) -> dict[int, Any]:
            return {
                place: plays[place].actor.act(observation, *_given(mask))
                for place, (observation, mask) in seen.items()
            }

        apart = len(plays) == 1 or self.envs.are_apart([self.indices[p.task] for p in plays])
        played: dict[int, list[Experience]] = {}
        while left := [place for place in range(len(plays)) if place not in played]:
            group = left if apart and self.envs.knows_origin else left[:1]
            episodes = {place: self._episode(plays[place]) for place in group}
            played |= play_together(episodes, choose or in_turn)
        return [played[place] for place in range(len(plays))]

    def _episode(self, play: Play) -> Episode:
        task, actor, most = play.task, play.actor, play.most
        name = "/".join(map(str, (self.seed, self._purpose, self.indices[task], *play.key)))
        cut_off = []
        for attempt in itertools.count():
            entry = f"{self._section}{name}/{attempt}"
            steps = recall_steps(self._journal, entry)
            if not steps:
                steps = yield from self._play(play, name, entry)
                break
            if steps[-1].last:
                self._show(task, steps, actor)
                break
            cut_off.append(steps)
        for earlier in cut_off:
            if most is None and not begins_with(steps, earlier):
                self._show(task, [*earlier[:-1], replace(earlier[-1], last=True)], actor)
        return steps

    def _show(self, task: int, steps: Sequence[Experience], actor: Actor) -> None:
        self._count(task, len(steps))
        for step in steps:
            actor.observe(step)

    def _play(self, play: Play, name: str, entry: str) -> Episode:
        """A target's steps are journalled one by one, and a source's by the episode."""
        task, actor, horizon = play.task, play.actor, self.spec.horizon
        index, most, rewards = self.indices[task], min(play.most or horizon, horizon), []
        is_target = index in self._meter.targets
        steps: list[Experience] = []
        kept, owed, due = 0, 0, monotonic() + _UNCHARGED
        player = actor
        try:
            observation, mask = self.envs.reset(index, derive_seed(f"{name}/0") >> 32)
            if not self.envs.knows_origin:  # The actor can be shown nothing until it is known.
                player = RandomActor(self.spec, derive_seed(name, "origin"))
            while not (steps and steps[-1].last):
                if player is actor:
                    action = self.layout.env_action((yield observation, mask))
                else:
                    action = self.layout.env_action(player.act(observation, mask))
                taken = self.layout.own_action(action)
                if is_target or monotonic() >= due:
                    self._meter.charge({index: owed + 1})
                    owed, due = 0, monotonic() + _UNCHARGED
                else:
                    owed += 1
                self._count(task, 1)
                if player is actor:
                    self.envs.begin_step(index, action, len(steps) + 1)
                    yield None
                seen, reward, terminated, truncated = self.envs.step(index, action, len(steps) + 1)
                rewards.append(reward)
                settled = play.until_settled and has_settled(rewards, horizon)
                last = terminated or truncated or settled or len(rewards) == most
                entered, next_mask = seen
                steps.append(
                    Experience(
                        observation=observation,
                        action=taken,
                        reward=reward,
                        entered=entered,
                        terminated=terminated,
                        last=last,
                        mask=mask,
                        next_mask=next_mask,
                        success=self.envs.success,
                        info=self.envs.info,
                    )
                )
                if is_target and player is actor:
                    keep_steps(self._journal, entry, steps, kept)
                    kept = len(steps)
                player.observe(steps[-1])
                observation, mask = seen
        finally:
            if player is not actor and steps:
                steps = self._centre(steps)
            if owed:
                self._meter.charge({index: owed})
            keep_steps(self._journal, entry, steps, kept)
        if player is not actor:
            for step in steps:
                actor.observe(step)
        return steps

    def _centre(self, steps: Sequence[Experience]) -> list[Experience]:
        """Find the origin from the first episode's `steps`, and subtract it from them."""
        exact = np.array([steps[0].observation, *(step.entered for step in steps)])
        self.envs.find_origin(exact)
        seen = self.layout.prepared(exact)
        return [
            replace(step, observation=seen[time], entered=seen[time + 1])
            for time, step in enumerate(steps)
        ]


def _given(mask: np.ndarray | None) -> list[np.ndarray]:
    """An actor for envs without masks need not take one."""
    return [] if mask is None else [mask]
