"""The rows of results.json, their means over tasks, and what they say in plain words."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from mtrl.core.simulator import Spec
from mtrl.evaluation import Coverage, Score, bound_terms, broken_conditions
from mtrl.methods import Solution

Row = dict[str, Any]

_BY_LEVEL = (
    *("kappa", "kappa_sample", "leverage", "rank", "rank_sample"),
    *("dim", "pairs", "design_efficiency"),
)


def row_of(
    method: str,
    task: int,
    budget: int,
    queries: int,
    sampler: str | None,
    solution: Solution,
    score: Score,
    levels: Sequence[tuple[Coverage, Coverage]],
) -> Row:
    """One row of results.json. Its lists, like `levels` from `CoverageMeter`, run from 1 to H."""
    by_level = {
        "kappa": [planned.kappa for planned, _ in levels],
        "kappa_sample": [drawn.kappa for _, drawn in levels],
        "leverage": [planned.leverage for planned, _ in levels],
        "rank": [planned.rank for planned, _ in levels],
        "rank_sample": [drawn.rank for _, drawn in levels],
        "dim": [q.dim for q in solution.policy.levels],
        "pairs": [round(float(pairs.weights.sum())) for pairs in solution.pairs],
        "design_efficiency": [plan and plan.efficiency for plan in solution.plans],
    }
    return {
        **scored_row(method, task, score, len(solution.policy.levels)),
        "budget": budget,
        "queries": queries,
        "sampler": sampler if levels else None,
        "gap_bound": solution.gap_bound,
        "verdict": solution.verdict,
        "reason": solution.reason,
        "value_low": solution.value_low,
        **_episodes(solution.returns),
        **({} if solution.kappa is None else {"vector_kappa": solution.kappa}),
        **({} if solution.acting is None else {"acting": list(solution.acting)}),
        **score.extras,
        **{key: values for key, values in by_level.items() if values},
        "warnings": [*solution.warnings, *score.warnings],
    }


def scored_row(method: str, task: int, score: Score, horizon: int) -> Row:
    """The row of a way to act that was only scored, and learned nothing."""
    unknown = [None] * horizon
    return {
        "method": method,
        "task": task,
        "budget": 0,
        "queries": 0,
        "sampler": None,
        "value": score.value,
        "value_stderr": score.value_stderr,
        "optimal_value": score.optimal_value,
        "reference": score.reference,
        "gap": score.gap,
        "max_gap": score.max_gap,
        "normalized_gap": score.normalized_gap,
        **dict.fromkeys(["gap_bound", "verdict", "reason", "value_low"]),
        "level_gap": list(score.level_gaps) or unknown,
        **score.extras,
        **dict.fromkeys(_BY_LEVEL, unknown),
        "warnings": list(score.warnings),
    }


def _episodes(returns: Sequence[float] | None) -> Row:
    if returns is None:
        return {}
    return {"returns": list(returns), "episodes": len(returns), "total_return": math.fsum(returns)}


@dataclass(frozen=True)
class Group:
    """The rows of one method at one budget, or of one logged task."""

    method: str
    rows: Sequence[Row]

    def mean(self, key: str) -> float | None:
        """The mean over tasks, unless some task's figure is unknown."""
        return _mean(row.get(key) for row in self.rows)

    @property
    def value_stderr(self) -> float | None:
        """That of the mean value, from the noise of the evaluation's episodes alone."""
        errors = [row["value_stderr"] or 0.0 for row in self.rows]
        return math.hypot(*errors) / len(errors) or None

    def by_level(self, key: str) -> list[float | None]:
        return [_mean(level) for level in zip(*(row[key] for row in self.rows), strict=True)]

    @property
    def returns(self) -> list[float]:
        """Each episode's mean over the tasks. Once one has stopped, its last return stands."""
        tasks = [row["returns"] for row in self.rows if row.get("returns")]
        episodes = range(max(map(len, tasks), default=0))
        return [fmean(task[min(episode, len(task) - 1)] for task in tasks) for episode in episodes]

    @property
    def queried(self) -> bool:
        return self.rows[0]["sampler"] is not None

    @property
    def worst_kappa(self) -> float | None:
        """The largest κ over the levels, or None if it is infinite."""
        levels = self.by_level("kappa")
        return None if None in levels else max(filter(None, levels))


def logged_task(row: Row) -> str | None:
    """The name of its task, if that is a log. Each log is a budget of its own."""
    return row["task_name"] if "improvement" in row else None


def groups_of(rows: Iterable[Row]) -> list[Group]:
    grouped: dict[tuple[str, int, str | None], list[Row]] = defaultdict(list)
    for row in rows:
        grouped[row["method"], row["budget"], logged_task(row)].append(row)
    return [Group(method, members) for (method, *_), members in grouped.items()]


def warnings_of(groups: Sequence[Group], prior: bool) -> list[str]:
    """What went wrong or is missing. Coverage is judged at each method's largest budget.

    With a `prior`, a budget is meant to be too small to cover the features, so that is no warning.
    """
    messages = []
    for group in groups:
        noticed = Counter(text for row in group.rows for text in row["warnings"])
        name = logged_task(group.rows[0])
        where = f"{group.mean('queries'):,.0f} queries" if name is None else f"task {name}"
        for text, count in noticed.items():
            share = f", {count} of {len(group.rows)} tasks" if len(group.rows) > 1 else ""
            messages.append(f"{group.method}, {where}{share}: {text}")
    for group in {group.method: group for group in groups if group.queried and not prior}.values():
        row = group.rows[0]
        level = min(range(len(row["dim"])), key=lambda h: row["rank"][h] - row["dim"][h])
        n, dim, rank = row["pairs"][level], row["dim"][level], row["rank"][level]
        if n < dim:
            infinite = ", so κ is infinite" if rank < dim else ""
            cause = f"n = {n} pairs cannot determine d = {dim} weights{infinite}"
        elif rank < dim:
            cause = f"κ is infinite, as the queries span only {rank} of d = {dim} directions"
        else:
            continue
        messages.append(f"{group.method}: {cause}. The rest is guessed.")
    return messages


def theory_of(
    groups: Sequence[Group], source: Mapping[str, Any], spec: Spec, linear: bool
) -> dict[str, Any] | None:
    """Theorem 1's conditions and terms for the learned features at the largest budget."""
    learned = [group for group in groups if group.method == "learned" and group.queried]
    if not learned:
        return None
    kappa, row = learned[-1].worst_kappa, learned[-1].rows[0]
    sizes: dict[str, Any] = {
        "n": min(row["pairs"]),
        "tasks": source["tasks"],
        "dim": max(level["dim"] for level in source["levels"]),
    }
    input_dim = math.prod(spec.observation_shape) * spec.num_actions
    balance = min(level["balance"] for level in source["levels"])
    terms = bound_terms(
        kappa=kappa or math.inf,
        samples=max(source["samples"], 2),
        horizon=spec.horizon,
        input_dim=input_dim,
        **sizes,
    )
    broken = broken_conditions(
        kappa=kappa, balance=balance, input_dim=input_dim if linear else None, **sizes
    )
    return {"broken_conditions": broken, "terms_up_to_constants": terms}


def _mean(values: Iterable[Any]) -> float | None:
    known = list(values)
    return None if None in known else fmean(known)
