import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import trim_mean

from mtrl.core.errors import InputError
from mtrl.report import differences, queries_to_gap, read_runs, summarize
from mtrl.report.statistics import Bootstrap, Estimate, Trial


def scores_of(clusters):
    return {
        Trial(str(seed), seed, task): value
        for seed, values in enumerate(clusters)
        for task, value in enumerate(values)
    }


def mean_of(clusters):
    scores = scores_of(clusters)
    bootstrap = Bootstrap(scores)
    return bootstrap.estimate(bootstrap.means(scores))


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.floats(-9, 9), min_size=1, max_size=7), min_size=2, max_size=2))
def test_statistics_are_those_of_literal_resamples(clusters):
    a, b = clusters
    scores = scores_of(clusters)
    bootstrap = Bootstrap(scores)
    for found, cut in ((bootstrap.means(scores), 0), (bootstrap.interquartile_means(scores), 0.25)):
        possible = np.array([trim_mean(sample, cut) for sample in (a + b, a + a, b + b)])
        close = np.isclose(found[:, None], possible)
        assert close[0, 0]
        assert close.any(1).all()
        assert close.any(0).all()


def test_intervals_from_ten_seeds_cover_the_truth_about_95_times_in_100():
    rng = np.random.default_rng(0)
    found = [mean_of(rng.normal(size=(10, 1)) + rng.normal(size=(10, 4))) for _ in range(400)]
    assert 0.92 <= np.mean([mean.low <= 0 <= mean.high for mean in found]) <= 0.98


def test_more_copies_of_a_seeds_result_do_not_narrow_the_interval():
    assert mean_of([[seed] * 64 for seed in range(8)]) == mean_of([[seed] for seed in range(8)])


def test_the_summary_of_two_seeds(write_run, tmp_path):
    write_run("a", 0, {("learned", 10): [0, 1, 2, 3]})
    write_run("b", 1, {("learned", 10): [4, 5, 6, 59, None]})
    (point,) = summarize(read_runs(tmp_path)[0])
    assert (point.queries, point.seeds, point.scores, point.missing) == (100, 2, 8, 1)
    assert point.mean == Estimate(10, 1.5, 18.5)
    assert point.iqm == Estimate(3.5, 1.5, 5.5)


@pytest.mark.parametrize(
    ("identities", "seeds", "expected"),
    [
        ("aaaa", [0, 1, 2, 3], Estimate(1.5)),
        ("aabb", [0, 1, 2, 3], Estimate(1.5, 0.5, 2.5)),
        ("abcd", [0, 0, 0, 0], Estimate(1.5)),
    ],
)
def test_seeds_that_share_features_are_one_cluster(
    write_run, tmp_path, identities, seeds, expected
):
    for index, (identity, seed) in enumerate(zip(identities, seeds, strict=True)):
        origin = {"id": identity, "config": {}}
        write_run(str(index), seed, {("learned", 10): [index]}, pretrained=origin)
    (point,) = summarize(read_runs(tmp_path)[0])
    assert (point.mean, point.seeds) == (expected, len(set(seeds)))


def test_differences_pair_seeds_tasks_and_budgets(write_run, tmp_path):
    for seed in range(3):
        gaps = {("scratch", 10): [seed + 1, None], ("learned", 10): [seed, 50]}
        write_run(str(seed), seed, gaps | {("learned", 20): [0, 0], ("zero_shot", 0): [4, 4]})
    write_run("unpaired", 9, {("learned", 10): [99, 99]})
    found = {(d.method, d.versus, d.budget): d for d in differences(read_runs(tmp_path)[0])}
    assert list(found) == [
        ("learned", "scratch", 10),
        ("learned", "zero_shot", 10),
        ("learned", "zero_shot", 20),
        ("scratch", "zero_shot", 10),
    ]
    first = found["learned", "scratch", 10]
    assert (first.seeds, first.pairs, first.mean) == (3, 3, Estimate(-1, -1, -1))
    assert found["learned", "zero_shot", 20].mean.value == -4


def test_queries_to_gap(write_run, tmp_path):
    for seed, last in enumerate([0.0, 0.08]):
        gaps = {("learned", 10): [0.5], ("learned", 20): [0.05], ("learned", 40): [0.0]}
        gaps |= {("oracle", 10): [last], ("scratch", 40): [0.3], ("zero_shot", 0): [None]}
        write_run(str(seed), seed, gaps)
    costs = queries_to_gap(read_runs(tmp_path)[0], 0.05)
    with pytest.raises(InputError, match="normalized_gap, gap, max_gap"):
        queries_to_gap(read_runs(tmp_path)[0], 0.05, "gpa")
    assert [(cost.status, cost.queries, cost.most_queries) for cost in costs] == [
        ("reached", Estimate(200, 200, 200), 400),
        ("reached", Estimate(100, 100, math.inf), 100),
        ("not reached", Estimate(math.inf, math.inf, math.inf), 400),
        ("unknown", None, 0),
    ]


def test_the_default_metric_is_the_first_that_every_run_has(write_run, tmp_path):
    found = []
    for seed, row in enumerate(
        [{}, {"normalized_gap": None}, {"normalized_gap": None, "value": None}]
    ):
        write_run(str(seed), seed, row=row | {"estimated_value": 2})
        found += [(point.metric, point.mean.value) for point in summarize(read_runs(tmp_path)[0])]
    assert found == [("normalized_gap", 0.5), ("value", 7), ("estimated_value", 2)]


def test_any_numeric_key_is_a_metric_and_nothing_else_is(write_run):
    runs, _ = read_runs(write_run("a", row={"q_error": 0.25}))
    assert summarize(runs, "q_error")[0].mean.value == 0.25
    with pytest.raises(InputError, match=r"metric is 'kappa'.*q_error"):
        summarize(runs, "kappa")
