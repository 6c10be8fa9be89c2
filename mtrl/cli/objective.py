"""The number that a job hands to a Hydra sweeper, such as Optuna's."""

from pathlib import Path
from statistics import fmean

from mtrl.runs.folder import read_json

# The first of these that every row has, and the sign that makes less of it better.
_FIGURES = {"normalized_gap": 1, "value": -1, "estimated_value": -1, "total_return": -1}


def objective_of(folder: Path) -> float | None:
    """What to minimise: the first method's mean figure over all its targets and budgets.

    A run without targets has its forecast. A study or a dry run has nothing.
    """
    if not (folder / "results.json").exists():
        return None
    results = read_json(folder / "results.json")
    rows = [row for row in results["rows"] if row["method"] == results["rows"][0]["method"]]
    for candidates in (rows, results.get("forecast")):
        for key, sign in _FIGURES.items():
            if candidates and all(row.get(key) is not None for row in candidates):
                return sign * fmean(row[key] for row in candidates)
    return None
