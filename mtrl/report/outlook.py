"""The forecast beside what came of it: the bound, the verdicts and, where it is known, the gap."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from mtrl.core.recipes import BUDGET_KEYS
from mtrl.report.runs import VERDICTS, Row, Run, forecast_in, rows_in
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

    @property
    def spent(self) -> float:
        """The budget, or less where targets stopped early."""
        return self.budget if self.queries is None else min(self.queries, self.budget)

    @property
    def verdicts(self) -> dict[str, int]:
        return {verdict: getattr(self, verdict) for verdict in VERDICTS}


def outlooks(runs: Sequence[Run]) -> list[Outlook]:
    """Each group's budgets that have a forecast or a bound."""
    found = []
    for group, own in grouped(runs):
        rows = [row for run in own for row in run.rows]
        found += _outlooks(group, own[0].config, [run.forecast for run in own], rows)
    return found


def outlooks_in(results: Mapping[str, Any], config: Mapping[str, Any]) -> list[Outlook]:
    """The same for one run's results, which need not be in a folder yet."""
    return _outlooks("", config, [forecast_in(results)], rows_in(results))


def _outlooks(
    group: str,
    config: Mapping[str, Any],
    forecasts: Sequence[Mapping[int, Estimate]],
    rows: Sequence[Row],
) -> list[Outlook]:
    learned = [row for row in rows if row.method == "learned"]
    budgets = {row.budget for row in learned if row.verdict}.union(*forecasts)
    units = (key for key in BUDGET_KEYS if key in config.get("transfer", ()))
    unit, found = next(units, "queries"), []
    for budget in sorted(budgets):
        own = [row for row in learned if row.budget == budget]
        forecast = _mean_forecast([each[budget] for each in forecasts if budget in each])
        queries, bound, gap = (
            _mean(row.metrics.get(key) for row in own)
            for key in (
                "episodes" if unit == "episodes" else "queries",
                "gap_bound",
                "normalized_gap",
            )
        )
        counts = Counter(row.verdict for row in own)
        verdicts = {verdict: counts[verdict] for verdict in VERDICTS}
        found.append(Outlook(group, budget, unit, forecast, queries, bound, gap, **verdicts))
    return found


def _mean_forecast(forecasts: Sequence[Estimate]) -> Estimate | None:
    """The ends are means too, so the interval is that of a typical run."""
    if not forecasts:
        return None
    low, high = _mean(each.low for each in forecasts), _mean(each.high for each in forecasts)
    return Estimate(fmean(each.value for each in forecasts), low, high)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
