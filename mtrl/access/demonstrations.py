"""The episodes that the user's controller plays on a live source."""

import itertools

from mtrl.access.controller import Demonstrator
from mtrl.access.episodic import LiveTasks, Play
from mtrl.core.episodes import full_return
from mtrl.core.experience import Experience


def demonstration_steps(sources: LiveTasks, samples: int) -> int:
    """The most of a source's `samples` that its demonstrations take."""
    return sources.teacher.steps(samples, sources.spec.horizon) if sources.teacher else 0


def demonstrate(
    sources: LiveTasks, task: int, steps: int, until_settled: bool = False
) -> list[Experience]:
    """Those of one `task`, of at most so many `steps` in all. See `Play` for `until_settled`."""
    played: list[Experience] = []
    teacher, index, returns = sources.teacher, sources.indices[task], []
    for number in itertools.count():
        if teacher is None or len(played) >= steps or number == teacher.episodes:
            break
        actor = Demonstrator(teacher, sources.envs, index, number, sources.seed)
        most = steps - len(played)
        (episode,) = sources.episodes(
            [Play(task, ("controller", number), actor, most, until_settled)]
        )
        if episode[-1].terminated or len(episode) < most or most == sources.spec.horizon:
            returns.append(full_return(episode, sources.spec))
        played += episode
    sources.demonstrated_returns[index] = returns
    return played
