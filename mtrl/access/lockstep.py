"""Plays several episodes a step at a time, so that one call of a network serves them all."""

from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing
from typing import Any

from mtrl.access.envs import EnvError, Seen
from mtrl.core.experience import Experience

# An episode yields what it sees and is sent an action. It hands that to its env and yields None,
# so that envs in other processes work side by side. Then it takes the env's answer.
Episode = Generator[Seen | None, Any, list[Experience]]
# From what some of the episodes see to their actions, both by the episode's place.
Choose = Callable[[Mapping[int, Seen]], Mapping[int, Any]]


def play_together(episodes: Mapping[int, Episode], choose: Choose) -> dict[int, list[Experience]]:
    """The steps of each episode. If an env fails, the other episodes are finished first."""
    played: dict[int, list[Experience]] = {}
    failures: list[EnvError] = []

    def advance(answers: Mapping[int, Any]) -> dict[int, Any]:
        waiting = {}
        for place, answer in answers.items():
            try:
                waiting[place] = episodes[place].send(answer)
            except StopIteration as end:
                played[place] = end.value
            except EnvError as failure:
                failures.append(failure)
        return waiting

    with ExitStack() as stack:
        for episode in episodes.values():
            stack.enter_context(closing(episode))
        seen = advance(dict.fromkeys(episodes))
        while seen:
            seen = advance(advance(choose(seen)))
    if failures:
        raise failures[0]
    return played
