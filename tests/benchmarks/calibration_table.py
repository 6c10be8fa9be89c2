"""The figures of the calibration benchmark, from the results of its runs."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from mtrl.report.statistics import Bootstrap, Trial

TOLERANCE = 0.1
# A gap below this should be called good. The forecast is judged from this budget on.
SMALL_GAP, FORECAST_FROM = 0.03, 100
HEADINGS = (
    "covered (≥ 88%)",
    "`good` is wrong (≤ 10%)",
    f"under {SMALL_GAP} is `good` (≥ 75%)",
    "forecast error (≤ 0.05)",
    "stops within (≥ 85%)",
    "queries / fixed (≤ 0.75)",
)


@dataclass(frozen=True)
class Outcome:
    """One seed of one family. Unrelated targets have only `chosen` and `rows`.

    Attributes:
        rows: Those of results.json at the family's budgets.
        stopped: The rows of the run with a tolerance.
        ladder: The rows at further fixed budgets.
    """

    seed: int
    chosen: str
    rows: list
    forecast: tuple = ()
    stopped: tuple = ()
    ladder: tuple = ()


def table(families):
    """Markdown with a row for each family's outcomes, and one for all of them."""
    everything = [outcome for own in families.values() for outcome in own]
    budgets = sorted({row["budget"] for outcome in everything for row in outcome.rows})
    lines = [["family", "representation", *(f"gap at {n:,}" for n in budgets), *HEADINGS]]
    lines.append(["---"] * len(lines[0]))
    for name, own in families.items():
        chosen = ", ".join(dict.fromkeys(outcome.chosen for outcome in own))
        lines.append([name, chosen, *_cells([own], budgets)])
    lines.append(["all", "-", *_cells(list(families.values()), budgets)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cells(families, budgets):
    outcomes = [outcome for own in families for outcome in own]
    rows = [row for outcome in outcomes for row in outcome.rows]
    errors = [error for own in families for error in _forecast_errors(own)]
    return [
        *(_mean_gap(outcomes, budget) for budget in budgets),
        _share(
            [r["gap_bound"] is not None and r["normalized_gap"] <= r["gap_bound"] for r in rows]
        ),
        _share([not _within(row) for row in rows if row["verdict"] == "good"]),
        _share([row["verdict"] == "good" for row in rows if row["normalized_gap"] < SMALL_GAP]),
        f"{max(errors):.3f}" if errors else "-",
        _share([_within(row) for outcome in outcomes for row in outcome.stopped]),
        _saving([own for own in families if own[0].stopped]),
    ]


def _within(row):
    return row["normalized_gap"] <= TOLERANCE


def _share(hits):
    return f"{fmean(hits):.0%} of {len(hits)}" if hits else "-"


def _mean_gap(outcomes, budget):
    pairs = [(each.seed, row) for each in outcomes for row in each.rows if row["budget"] == budget]
    gaps = {Trial(str(seed), seed, i): row["normalized_gap"] for i, (seed, row) in enumerate(pairs)}
    if not gaps:
        return "-"
    bootstrap = Bootstrap(gaps)
    mean = bootstrap.estimate(bootstrap.means(gaps))
    return f"{mean.value:z.3f}" + (
        "" if mean.low is None else f" [{mean.low:z.3f}, {mean.high:z.3f}]"
    )


def _forecast_errors(outcomes):
    """|mean forecast − mean gap| over one family's seeds, at each budget that is judged."""
    errors = defaultdict(list)
    for outcome in outcomes:
        forecast = {point["budget"]: point["normalized_gap"] for point in outcome.forecast}
        for row in outcome.rows:
            if forecast and row["budget"] >= FORECAST_FROM:
                errors[row["budget"]].append(forecast[row["budget"]] - row["normalized_gap"])
    return [abs(fmean(own)) for own in errors.values()]


def _saving(families):
    """The mean of each target's queries over its family's fixed budget.

    Where no fixed budget does as well, the largest stands in, and the ratio is an upper bound.
    """
    ratios, reached = [], True
    for outcomes in families:
        budget, found = _fixed_budget(outcomes)
        spent = [row["queries"] for outcome in outcomes for row in outcome.stopped]
        ratios += [queries / budget for queries in spent]
        reached &= found
    if not ratios:
        return "-"
    detail = f" ({fmean(spent):,.0f} / {budget:,})" if len(families) == 1 else ""
    return f"{'' if reached else '< '}{fmean(ratios):.2f}{detail}"


def _fixed_budget(outcomes):
    """The least budget that ends within the tolerance as often as stopping does, if any does."""
    hits = defaultdict(list)
    for outcome in outcomes:
        for row in (*outcome.rows, *outcome.ladder):
            hits[row["budget"]].append(_within(row))
    share = fmean(_within(row) for outcome in outcomes for row in outcome.stopped)
    enough = [budget for budget, own in hits.items() if fmean(own) >= share]
    return min(enough, default=max(hits)), bool(enough)
