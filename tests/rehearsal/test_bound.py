"""The bound and the verdict, on numbers that are worked out by hand."""

import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mtrl.core.belief import Assessment, Regret
from mtrl.rehearsal.bound import RESOLUTION, Calibration
from mtrl.rehearsal.verdict import judge_gap

STARTS = torch.zeros(1, 1)


def regret(high, low=0.0):
    """Eleven draws, of which the second and the tenth are the quantiles."""
    return Regret(torch.tensor([low] * 5 + [high] * 6, dtype=torch.float64))


def verdict_of(known, regret, queries, familiar=True, tolerance=0.1):
    return judge_gap(Assessment(regret, familiar=familiar), known, queries, tolerance).verdict


def calibrated(budgets, low, high, gaps):
    return Calibration(STARTS, budgets=budgets, low=low, high=high, gaps=gaps)


def calibration(sources, high=(0.8, 0.2), gaps=(0.4, 0.05), low=(0.0, 0.0)):
    """At 10 and 100 queries. The first source has these `gaps`, and the others none."""
    tables = [
        torch.tensor(row, dtype=torch.float64).repeat(sources, 1)
        for row in ((10, 100), low, high, gaps)
    ]
    tables[-1][1:] = 0
    return calibrated(*tables)


@pytest.mark.parametrize(
    ("quantile", "queries", "expected"),
    [
        (0.8, 10, 0.4),  # As unsure as the worst source, on as much data.
        (0.4, 10, 0.1),  # Twice as sure: 0.4 / 2².
        (0.8, 20, 0.4 - 0.35 * math.log10(2)),  # That far along the way to the next budget.
        (0.2, 125, 0.032),  # Past the last budget: 0.05 / 1.25².
        (0.2, 100, 0.05),  # Like that source at its larger budget.
        (0.2, 1000, 0.02),  # No source counts any more, and a tenth of the quantile is left.
        (0.9, 100, 0.9),  # No source was this unsure.
        (0.0, 0, 0.0),
    ],
)
def test_the_bound_is_the_worst_that_a_source_did_while_it_was_as_sure(quantile, queries, expected):
    found = calibration(9).bound(regret(quantile), queries, familiar=True)
    assert found == pytest.approx(RESOLUTION + expected)


def test_without_sources_the_belief_is_taken_at_its_word():
    bare = Calibration(STARTS)
    assert bare.bound(regret(0.3), 10, familiar=True) == pytest.approx(RESOLUTION + 0.3)
    verdicts = [verdict_of(bare, regret(*each), 10) for each in ((0.05,), (0.3, 0.15), (0.3, 0.25))]
    assert verdicts == ["good", "unsure", "poor"]


def test_sources_that_did_worse_than_they_believed_raise_the_bound_of_any_target():
    overconfident = calibration(2, high=(0.01, 0.01), gaps=(0.5, 0.5))
    assert overconfident.bound(regret(0.01), 100, False) == pytest.approx(RESOLUTION + 0.5)


def test_no_amount_of_data_takes_the_bound_below_what_the_sources_kept_with_all_of_theirs():
    known = replace(calibration(9), floor=0.3)
    assert known.bound(regret(0.0), 10**6, True) == pytest.approx(RESOLUTION + 0.3)


def test_a_familiar_target_is_poor_only_if_it_looks_worse_than_every_good_source():
    known = calibration(9, high=(0.8, 0.6), low=(0.3, 0.1))

    def verdict(high, low, familiar=True, tolerance=0.1):
        return verdict_of(known, regret(high, low), 100, familiar, tolerance)

    assert verdict(0.6, 0.0) == "good"
    assert verdict(0.6, 0.0, tolerance=0.05) == verdict(0.6, 0.0, familiar=False) == "unsure"
    assert (verdict(0.9, 0.25), verdict(0.9, 0.35)) == ("unsure", "poor")
    assert verdict(0.9, 0.25, familiar=False) == "poor"


@st.composite
def calibrations(draw, sources):
    shape = (draw(sources), 2)
    high, gaps = (
        torch.tensor(draw(arrays(float, shape, elements=st.floats(least, 2, width=32))))
        for least in (0, -0.5)
    )
    return calibrated(high.new_tensor([10, 100]).expand(shape), high / 2, high, gaps)


QUANTILES, QUERIES = st.floats(0, 3), st.integers(0, 1000)


@given(calibrations(st.integers(0, 12)), QUANTILES, QUANTILES, QUERIES, QUERIES, st.booleans())
def test_a_surer_belief_or_more_data_never_raises_the_bound(known, q, more, n, further, familiar):
    bound = known.bound(regret(q + more), n, familiar)
    assert RESOLUTION <= known.bound(regret(q), n, familiar) <= bound + 1e-12
    assert known.bound(regret(q + more), n + further, familiar) <= bound + 1e-12


@given(calibrations(st.integers(9, 12)), calibrations(st.integers(0, 8)), QUANTILES, QUERIES)
def test_only_nine_sources_can_vouch_and_only_for_a_familiar_target(many, few, quantile, queries):
    assert many.bound(regret(quantile), queries, familiar=False) >= quantile
    assert few.bound(regret(quantile), queries, familiar=True) >= quantile
