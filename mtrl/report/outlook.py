"""The forecast beside what came of it: the bound, the verdicts and, where it is known, the gap."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from mtrl.core.recipes import BUDGET_KEYS
from mtrl.report.runs import VERDICTS, Expected, Results, Row, Run
from mtrl.report.statistics import Estimate
from mtrl.report.summary import grouped


@dataclass(frozen=True)
class Outlook:
    """One group's `learned` method at one budget. Figures are means, and None where unknown.

    Attributes:
        unit: What the budget counts: `queries`, `episodes`, or `samples` at each level.
        forecast: The normalised gap after the whole budget, with its 90% interval.
        queries: What a target spent. None if no target was solved at this budget.
        good: How many targets have this verdict, as do `unsure` and `poor`.
        forecast_value: A new task's return after the whole budget, with its 90% interval.
    """

    group: str
    budget: int
    unit: str
    forecast: Estimate | None
    queries: float | None
    gap_bound: float | None
    normalized_gap: float | None
    good: int
    unsure: int
    poor: int
    forecast_value: Estimate | None
    value: float | None

    @property
    def spent(self) -> float:
        """The budget, or less where targets stopped early."""
        return self.budget if self.queries is None else min(self.queries, self.budget)

    @property
    def has_gap(self) -> bool:
        """Whether a gap is forecast, bounded or known."""
        return (self.forecast, self.gap_bound, self.normalized_gap) != (None,) * 3

    @property
    def verdicts(self) -> dict[str, int]:
        return {verdict: getattr(self, verdict) for verdict in VERDICTS}


def outlooks(runs: Sequence[Run]) -> list[Outlook]:
    """Each group's budgets that have a forecast or a bound."""
    table = []
    for group, members in grouped(runs):
        rows = [row for run in members for row in run.rows]
        table += _outlooks(group, members[0].config, [run.forecast for run in members], rows)
    return table


def outlooks_in(results: Mapping[str, Any], config: Mapping[str, Any]) -> list[Outlook]:
    """The same for one run's results, which need not be in a folder yet."""
    parsed = Results.model_validate(results)
    return _outlooks("", config, [parsed.forecast_by_budget], parsed.rows)


def _outlooks(
    group: str,
    config: Mapping[str, Any],
    forecasts: Sequence[Mapping[int, Expected]],
    rows: Sequence[Row],
) -> list[Outlook]:
    learned = [row for row in rows if row.method == "learned"]
    budgets = {row.budget for row in learned if row.verdict}.union(*forecasts)
    unit = next((key for key in BUDGET_KEYS if key in config.get("transfer", ())), "queries")
    cost = "episodes" if unit == "episodes" else "queries"
    table = []
    for budget in sorted(budgets):
        solved = [row for row in learned if row.budget == budget]
        expected = [each[budget] for each in forecasts if budget in each]
        outlook = Outlook(
            group=group,
            budget=budget,
            unit=unit,
            forecast=_mean_forecast([each.gap for each in expected if each.gap]),
            queries=_mean(row.metrics.get(cost) for row in solved),
            gap_bound=_mean(row.metrics.get("gap_bound") for row in solved),
            normalized_gap=_mean(row.metrics.get("normalized_gap") for row in solved),
            forecast_value=_mean_forecast([each.value for each in expected if each.value]),
            value=_mean(row.metrics.get("value") for row in solved),
            **{name: sum(row.verdict == name for row in solved) for name in VERDICTS},
        )
        table.append(outlook)
    return table


def _mean_forecast(forecasts: Sequence[Estimate]) -> Estimate | None:
    """The ends are means too, so the interval is that of a typical run."""
    if not forecasts:
        return None
    low = _mean(each.low for each in forecasts)
    high = _mean(each.high for each in forecasts)
    return Estimate(fmean(each.value for each in forecasts), low, high)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
