"""The forecast that follows from given gaps."""

from dataclasses import replace

import pytest
import torch
from scipy import stats

from mtrl.core.seeding import stream
from mtrl.rehearsal.record import BEST_EPISODE, Rehearsal


def rehearsal(gaps):
    return Rehearsal([10, 1000], torch.as_tensor(gaps, dtype=torch.float64), "own", {}, [])


def test_the_forecast_is_the_sources_mean_and_is_linear_in_the_budgets_logarithm():
    found = rehearsal([[0.9, 0.1], [0.5, 0.3]])
    means = [found.forecast(budget).normalized_gap for budget in (10, 100, 1000)]
    assert means == pytest.approx([0.7, 0.45, 0.2])


def test_the_interval_is_students_with_a_margin_for_what_no_source_showed():
    gaps = torch.tensor([0.5, 0.3]) + 0.1 * torch.randn(100, 2, generator=stream("gaps"))
    found, own = rehearsal(gaps).forecast(10), gaps[:, 0].numpy()
    low, high = stats.t.interval(0.9, 99, own.mean(), stats.sem(own))
    assert (found.low, found.high) == pytest.approx((low - 0.01, high + 0.01))


def test_budgets_at_which_more_queries_seem_to_hurt_share_their_mean():
    gaps = torch.tensor([[0.5, 0.1, 0.3, 0.0]] * 2, dtype=torch.float64)
    found = Rehearsal([10, 20, 30, 100], gaps, "own", {}, [])
    means = [found.forecast(budget).normalized_gap for budget in found.budgets]
    assert means == pytest.approx([0.5, 0.2, 0.2, 0.0])


def test_beyond_the_rehearsed_budgets_the_interval_opens_toward_what_is_unknown():
    found = rehearsal([[0.6, 0.2]] * 3)
    below, above = found.forecast(2), found.forecast(5000)
    assert (below.low, below.normalized_gap, below.high) == pytest.approx((0.59, 0.6, 1))
    assert (above.low, above.normalized_gap, above.high) == pytest.approx((0, 0.2, 0.21))


def test_noise_does_not_take_a_forecast_below_0():
    found = rehearsal([[-0.1, -0.1], [-0.05, 0.02]]).forecast(1000)
    assert found.low == found.normalized_gap == 0 <= found.high


def test_the_interval_of_the_return_holds_a_new_task_nine_times_in_ten():
    draws = 5 + 3 * torch.randn(1000, 5, 1, generator=stream(0), dtype=torch.float64)
    held = 0
    for tasks in draws:
        returns = tasks[:4].expand(4, 2)
        forecast = replace(rehearsal(torch.zeros(4, 2)), returns=returns).forecast(10)
        held += forecast.value_low <= tasks[4] <= forecast.value_high
    assert 870 < held < 930


def test_the_best_episode_is_no_optimum_so_only_returns_are_forecast():
    returns = torch.tensor([[-30.0, -10.0]], dtype=torch.float64)
    record = replace(rehearsal([[0.5, 0.0]]), reference=BEST_EPISODE, returns=returns)
    forecast = record.forecast(100)
    assert (forecast.normalized_gap, forecast.low, forecast.high) == (None, None, None)
    assert forecast.value == pytest.approx(-20)
    assert (forecast.value_low, forecast.value_high) == (None, None)  # One source has no spread.
    assert record.forecast(5).value is None
