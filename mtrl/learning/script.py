"""How much a rehearsal does: the sources that it holds out, their budgets and their episodes."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from mtrl.access.generative import Tasks
from mtrl.core.errors import InputError, check_int
from mtrl.core.protocols import Sampler
from mtrl.core.simulator import Spec
from mtrl.methods.method import Method
from mtrl.rehearsal.bound import VOUCHING
from mtrl.rehearsal.folds import evenly_spaced, rungs_below, split_folds

# Nine are the fewest from which a bound that holds 9 times in 10 can be calibrated.
_TASKS = 10
# A posterior on n inputs takes about A·n³ steps. Past this many, fewer sources are held out.
_MUCH_WORK, _FEW_TASKS = 2e8, 4
# A prior does without at most this share of the sources. At most so many priors are learned.
_HELD_OUT, _FOLDS = 1 / 4, 3
# The rollouts make about so many times the sources' queries, within these numbers of episodes.
_ROLLOUTS, _EPISODES = 3, (16, 200)
# Besides the method's own, each source plays two informed policies and the random one.
_OTHER_POLICIES = 3


@dataclass(frozen=True)
class Script:
    """The same for every candidate, so that they meet the same tasks and the same noise.

    Attributes:
        folds: The positions of the sources that are held out together.
        budgets: In ascending order.
        asked: The positions among those of the run's own budgets.
        episodes: The rollouts of each policy.
        calls: The most calls to the sources for one candidate.
        directs: Whether the best candidate may be tried once more, with directed queries.
        method: Solves the held-out sources with the `sampler`, as it will the targets.
    """

    folds: Sequence[Sequence[int]]
    budgets: Sequence[int]
    asked: list[int]
    episodes: int
    calls: int
    directs: bool
    method: Method
    sampler: Sampler

    @property
    def tasks(self) -> int:
        return sum(map(len, self.folds))


def script_for(
    sources: Tasks,
    queries: int,
    budgets: Sequence[int],
    method: Method,
    sampler: Sampler,
    tasks: int | str = "auto",
    episodes: int | str = "auto",
) -> Script:
    """The script for a run's `budgets`, on `sources` that have answered so many `queries` each."""
    count, spec = len(sources), sources.spec
    if count < 2:
        raise InputError("A rehearsal holds a source out, so it needs at least 2 source tasks.")
    most = max(int(count * _HELD_OUT), 1)
    if tasks == "auto":
        work = spec.actions.count * math.prod(spec.observation_shape) ** 3
        # More priors are worth learning only where that lets enough sources vouch.
        affordable = count if count >= VOUCHING else _FOLDS * most
        tasks = min(_TASKS if work <= _MUCH_WORK else _FEW_TASKS, affordable, count)
    tasks = check_int("rehearsal.tasks (a number, or auto)", tasks, 1, count)
    folds = -(-tasks // most)
    # A budget above a source's own queries would beat the policies that it is judged by.
    wanted = {min(check_int("budget", budget), queries) for budget in budgets}
    ladder = sorted(wanted | _below(wanted, spec, method) if method.nested(sampler) else wanted)
    steps = tasks * (len(ladder) + _OTHER_POLICIES) * (sources.episode_length or spec.horizon)
    if episodes == "auto":
        episodes = min(max(_ROLLOUTS * count * queries // steps, _EPISODES[0]), _EPISODES[1])
    episodes = check_int("rehearsal.episodes (a number, or auto)", episodes, 4, 100_000)
    paid = ladder[-1:] if method.nested(sampler) else ladder
    calls = steps * episodes + tasks * sum(method.cost(spec, budget) for budget in paid)
    asked = [place for place, budget in enumerate(ladder) if budget in wanted]
    return Script(
        folds=split_folds(evenly_spaced(tasks, count), folds),
        budgets=ladder,
        asked=asked,
        episodes=episodes,
        calls=calls,
        directs=method.may_direct(spec, sampler),
        method=method,
        sampler=sampler,
    )


def _below(budgets: set[int], spec: Spec, method: Method) -> set[int]:
    """The rungs below `budgets` that `method` does not refuse as too small."""
    accepted = set()
    for rung in rungs_below(budgets, least=10):
        with suppress(InputError):
            method.cost(spec, rung)
            accepted.add(rung)
    return accepted
