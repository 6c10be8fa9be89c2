"""How many calls each target gets and for what, and how defaults give way to `target.limit`."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from mtrl.core.errors import InputError
from mtrl.core.protocols import Sampler
from mtrl.experiment.config import Job
from mtrl.experiment.environment import Environment
from mtrl.methods.method import Method

# A method, and its budgets in ascending order. A yardstick has none, as it is only played.
Attempts = tuple[Method | None, Sequence[int | None]]


@dataclass(frozen=True)
class Allowance:
    """What a run does with each target. It is stored, so that a resumed run does the same.

    Attributes:
        budgets: Those of "learned" and of each baseline that is run.
        episodes: The rollouts of each policy.
        calls: The most calls to one target, for each method and for "evaluation".
        notes: Which defaults gave way.
    """

    budgets: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    episodes: int = 0
    calls: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @property
    def total(self) -> int:
        return sum(self.calls.values())


def itemized(calls: Mapping[str, int]) -> str:
    """The sum of `calls` in words, and what they are for."""
    parts = ", ".join(f"{count:,} for {name}" for name, count in calls.items() if count)
    return f"{sum(calls.values()):,} calls: {parts}"


def allow(
    job: Job, env: Environment, attempts: Mapping[str, Attempts], sampler: Sampler
) -> Allowance:
    """The job's `attempts` and rollouts, less the defaults that do not fit in `target.limit`.

    Rollouts give way first, then baselines, and then the budgets.
    """
    assert env.targets is not None
    scorer, tasks, limit = env.targets.scorer, env.targets.access.indices, env.meter.limit

    def priced(names: Sequence[str], episodes: int, cap: int | None = None) -> Allowance:
        budgets, calls = {name: _capped(attempts[name][1], cap) for name in names}, {}
        for name, amounts in budgets.items():
            method = attempts[name][0]
            paid = filter(None, amounts[-1:] if method and method.nested(sampler) else amounts)
            calls[name] = sum(method.cost(env.spec, budget) for budget in paid) if method else 0
        policies = sum(map(len, budgets.values()))
        rollouts = max(scorer.cost([task], policies) for task in tasks)
        calls["evaluation"] = episodes and rollouts * episodes // scorer.episodes
        return Allowance(budgets, episodes, calls)

    wanted = priced(list(attempts), scorer.episodes)
    if limit is None or wanted.total <= limit:
        return wanted
    episodes = scorer.episodes if "evaluation.episodes" in job.given else 0
    names, cap, key = list(attempts), None, f"transfer.{job.budget_key}"
    if "baselines" not in job.given:
        # The last goes first, but one that makes no query goes after those that do.
        for name in sorted(names[:0:-1], key=lambda name: not wanted.calls[name]):
            if (wanted.calls[name] or episodes) and priced(names, episodes).total > limit:
                names.remove(name)

    def total_at(cap: int) -> int:
        with suppress(InputError):  # A method may refuse a budget as too small.
            return priced(names, episodes, cap).total
        return 0

    if key not in job.given and priced(names, episodes).total > limit:
        cap = max(bisect_right(range(1, job.budgets[-1] + 1), limit, key=total_at), 1)
        while not total_at(cap) and cap < job.budgets[-1]:
            cap += 1
    allowed = priced(names, episodes, cap)
    if allowed.total > limit:
        given = [each for each in (key, "baselines", "evaluation.episodes") if each in job.given]
        raise InputError(
            f"target.limit is {limit}, but each target needs up to {itemized(allowed.calls)}. "
            "Raise the limit" + (f", or lower or leave out {' or '.join(given)}." if given else ".")
        )
    if scorer.episodes and not episodes:  # Rollouts get what is left, and need at least two.
        room = (limit - allowed.total) // priced(names, 1, cap).calls["evaluation"]
        allowed = priced(names, min(room, scorer.episodes) if room > 1 else 0, cap)
    changes = [f"the baseline {name} is left out" for name in attempts if name not in names]
    if allowed.episodes < scorer.episodes:
        changes.insert(0, f"evaluation.episodes is {allowed.episodes} on the targets")
    if cap is not None:
        changes.append(f"{key} is {_capped(job.budgets, cap)}")
    return replace(allowed, notes=[f"To keep to target.limit={limit}, {each}." for each in changes])


def _capped(budgets: Sequence[int | None], cap: int | None) -> list[int | None]:
    return list(dict.fromkeys(budget and min(budget, cap or budget) for budget in budgets))
