"""The calibration benchmark's arithmetic, against numbers worked out by hand."""

import pytest

from tests.benchmarks import known
from tests.benchmarks.calibration import normalize_exactly
from tests.benchmarks.calibration_table import Outcome, table


def rows(budget, *targets):
    """Each target is its gap, and then perhaps its bound, its verdict and its queries."""
    keys = ("normalized_gap", "gap_bound", "verdict", "queries")
    return [{"budget": budget, **dict(zip(keys, each, strict=False))} for each in targets]


def cells(families):
    lines = [line.strip("| ").split(" | ") for line in table(families).splitlines()[2:]]
    return {name: rest for name, *rest in lines}


RELATED = Outcome(
    0,
    "linear",
    rows(20, (0.2, 0.08, "good"), (0.02, 0.3, "unsure"))
    + rows(100, (0.04, 0.05, "good"), (0.0, 0.02, "good")),
    forecast=[{"budget": 20, "normalized_gap": 0.9}, {"budget": 100, "normalized_gap": 0.05}],
    stopped=rows(100, (0.05, 0.1, "good", 10), (0.1, 0.1, "good", 30)),
    ladder=rows(40, (0.11,), (0.0,)) + rows(80, (0.09,), (0.0,)),
)


def test_each_figure_of_a_family_and_of_all():
    unrelated = Outcome(0, "linear", rows(20, (1.0, 1.2, "poor"), (0.6, 0.5, "unsure")))
    found = cells({"near": [RELATED], "far": [unrelated]})
    stopping = ["0.030", "100% of 2", "0.25 (20 / 80)"]
    verdicts = ["33% of 3", "50% of 2"]
    assert found["near"] == ["linear", "0.110", "0.020", "75% of 4", *verdicts, *stopping]
    assert found["far"] == ["linear", "0.800", "-", "50% of 2", "-", "-", "-", "-", "-"]
    assert found["all"] == ["-", "0.455", "0.020", "67% of 6", *verdicts, *stopping]


def test_seeds_give_an_interval_and_share_one_fixed_budget():
    other = Outcome(
        1,
        "radial",
        rows(20, (0.3, 1, "poor"), (0.3, 1, "poor")) + rows(100, (0.2, 1, "poor"), (0, 1, "poor")),
        forecast=[{"budget": 100, "normalized_gap": 0.05}],
        stopped=rows(100, (0.0, 0.1, "good", 100), (0.0, 0.1, "good", 60)),
        ladder=rows(40, (0.5,), (0.5,)) + rows(80, (0.5,), (0.5,)),
    )
    chosen, at_20, *_, error, _, saving = cells({"near": [RELATED, other]})["near"]
    assert (chosen, at_20, error) == ("linear, radial", "0.205 [0.110, 0.300]", "0.010")
    assert saving == "< 0.50 (50 / 100)"


def test_a_solvable_family_is_normalised_by_its_exact_values():
    solution = known.Replace(horizon=3, seed=4).solve(44)
    row = {"task": 1, "value": 0.75 * solution.optimal + 0.25 * solution.random}
    env = {"_target_": "tests.benchmarks.known.Replace", "horizon": 3, "discount": 1.0}
    normalize_exactly([row], {"env": env, "seed": 4, "target": {"tasks": 2}})
    assert row["normalized_gap"] == pytest.approx(0.25)
