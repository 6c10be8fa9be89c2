"""What a finished run on a simulator holds."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.plugins.hparams import metadata

import mtrl
from mtrl.envs import NoisyGrid
from tests.fixtures import metered
from tests.fixtures.commands import (
    GRID,
    GRID_ENV,
    MDP,
    METERED,
    MLP,
    PAPER,
    in_new_process,
    read,
    refusal,
    succeed,
    train,
)
from tests.fixtures.events import charts, events, scalars

ALL = "baselines=[scratch,oracle,zero_shot]"


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid") / "run"
    train(f"{GRID} {ALL}", folder)
    return folder


def announced(command):
    lines = succeed(f"{command} dry_run=true hydra.run.dir=dry").splitlines()
    assert not Path("dry").exists()
    return {line.split()[0]: int(line.split()[-1].replace(",", "")) for line in lines}


@pytest.mark.slow
def test_results_follow_the_contract(grid):
    results = read(grid / "results.json")
    assert (results["format"], results["seed"]) == (3, 0)
    assert (results["source"]["tasks"], results["source"]["queries"]) == (6, 900)
    expected = [
        (method, task, budget, budget)
        for method in ("learned", "scratch", "oracle", "zero_shot")
        for budget in ([0] if method == "zero_shot" else [20, 100])
        for task in (0, 1)
    ]
    rows = results["rows"]
    assert [(r["method"], r["task"], r["budget"], r["queries"]) for r in rows] == expected
    env = NoisyGrid(horizon=4, observation_dim=24, num_sources=6, num_targets=2)
    for row in rows:
        best, random = (start_value(env, 6 + row["task"], rule) for rule in (np.max, np.mean))
        assert (row["reference"], row["optimal_value"]) == ("exact", pytest.approx(best))
        assert row["gap"] == pytest.approx(best - row["value"], abs=1e-9)
        assert row["normalized_gap"] == pytest.approx(row["gap"] / (best - random))
        assert row["max_gap"] >= row["gap"] - 1e-9 >= -2e-9
        assert row["value_stderr"] >= 0
        assert {len(row[key]) for key in ("kappa", "kappa_sample", "rank", "dim")} == {4}
        if row["queries"]:
            assert row["sampler"] == "variance"
            short = [rank < dim for rank, dim in zip(row["rank"], row["dim"], strict=True)]
            assert [kappa is None for kappa in row["kappa"]] == short
    # The oracle's features are one-hot, and its design takes each pair at least once.
    assert (rows[10]["dim"], rows[10]["kappa"]) == ([76] * 4, pytest.approx([100] * 4))


def start_value(env, task, rule):
    """The value of the policy whose V is `rule` of Q, by dynamic programming."""
    values = np.zeros(env.num_states)
    for level in range(env.spec.horizon, 0, -1):
        t = {name: table.numpy() for name, table in vars(env.tables(task, level)).items()}
        later = values[t["next_states"]] * ~t["terminated"]
        values = rule((t["probabilities"] * (t["rewards"] + later)).sum(2), axis=1)
    return t["initial"] @ values


def test_a_dry_run_announces_the_papers_counts():
    repeats = 3**2 + 2**2 + 1
    source, target = 6 * 150 * repeats, 2 * 3 * (10 + 30) * repeats
    assert announced(PAPER) == {"source": source, "target": target, "evaluation": 0}
    results = train(PAPER, "run")
    assert results["source"]["queries"] == source
    assert sum(row["queries"] for row in results["rows"]) == target


@pytest.mark.parametrize(
    "method", ["transfer.queries=[5,20] transfer.rounds=2", "transfer=paper transfer.samples=4"]
)
@pytest.mark.slow
def test_the_simulator_answers_as_many_queries_as_announced_and_reported(method):
    command = f"{METERED} {method}"
    counts = announced(command)
    Path("calls").unlink()
    results = train(command, "run")
    assert counts == {
        "source": results["source"]["queries"],
        "target": sum(row["queries"] for row in results["rows"]),
        "evaluation": results["evaluation_queries"],
    }
    assert sum(size for _, size, _ in metered.calls()) == sum(counts.values())


@pytest.mark.slow
def test_one_seed_gives_one_result_and_more_rows_change_no_other():
    results = train(MLP, "run")
    larger = f"{MLP} transfer.queries=[10,20,30] baselines=[zero_shot,oracle,scratch]"
    done = in_new_process(f"{larger} hydra.run.dir=other", PYTHONHASHSEED="7")
    assert done.code == 0, done.err
    other = read("other/results.json")
    assert other["source"] == results["source"]
    assert [row for row in results["rows"] if row not in other["rows"]] == []
    assert train(f"{MLP} seed=1 baselines=[]", "seed")["rows"][0] != results["rows"][0]


@pytest.mark.slow
def test_a_loaded_policy_has_the_reported_value(grid):
    run = mtrl.load(grid)
    env = NoisyGrid(horizon=4, observation_dim=24, num_sources=6, num_targets=2)
    last = {(row["method"], row["task"]): row for row in run.results["rows"]}
    for (method, task), row in last.items():
        score = mtrl.evaluate(env, 6 + task, run.policy(task, method))
        assert score.value == pytest.approx(row["value"], abs=1e-4)


def test_a_loaded_policy_takes_arrays_and_levels(grid):
    run = mtrl.load(str(grid))
    policy, observations = run.policy(), np.eye(24)[:19]
    q_values = policy.q_values(observations)
    assert q_values.shape == (19, 4)
    assert torch.equal(policy.act(observations), q_values.argmax(1))
    assert torch.equal(policy.q_values(torch.eye(24)[:19], level=1), q_values)
    # Only the cells beside the destination earn its reward in the last step.
    assert 1 <= (policy.q_values(observations, 4).amax(1) > 50).sum() <= 5
    assert (q_values.amax(1) > 50).sum() > 5
    for call, message in [
        (lambda: policy.act(observations, 0), "level is 0"),
        (lambda: policy.act(observations, 5), "from 1 to 4"),
        (lambda: policy.act(observations[0]), r"\[B, 24\]"),
        (lambda: run.policy(task=2), "from 0 to 1"),
        (lambda: run.policy(method="best"), "learned, scratch, oracle"),
    ]:
        with pytest.raises(mtrl.InputError, match=message):
            call()


def test_a_policy_needs_its_level_where_the_dynamics_depend_on_it():
    lock = "env=combination_lock env.horizon=2 source.samples=100 target.tasks=1 trainer.sweeps=1"
    lock += " rehearsal.tasks=0"
    train(f"{lock} transfer.queries=20 baselines=[]", "run")
    policy = mtrl.load("run").policy()
    observations = np.zeros((3, *policy.spec.observation_shape))
    assert policy.act(observations, level=2).shape == (3,)
    with pytest.raises(mtrl.InputError, match="depend on the level"):
        policy.act(observations)


@pytest.mark.slow
def test_pretrained_gives_the_same_rows_without_a_source_query(grid):
    shutil.copytree(grid, "old")
    command = f"{GRID_ENV} {ALL} pretrained=old"
    assert announced(command)["source"] == 0
    results = train(command, "new")
    assert results["source"]["queries"] == 0
    assert results["rows"] == read(grid / "results.json")["rows"]
    shutil.rmtree("old")
    assert torch.equal(*(mtrl.load(f).policy().q_values(np.eye(24)) for f in ("new", grid)))


def test_pretrained_asks_a_simulator_nothing_about_the_sources():
    train(
        f"{METERED} transfer.queries=10 baselines=[]",
        "old",
    )
    Path("calls").unlink()
    results = train(f"{metered.SETTINGS} transfer.queries=10 baselines=[] pretrained=old", "new")
    asked = sum(size for _, size, _ in metered.calls())
    assert asked == 10 + results["evaluation_queries"]


def test_pretrained_refuses_another_space_and_a_task_that_it_trained_on(grid):
    message = refusal(f"{GRID_ENV} env.observation_dim=30 pretrained={grid}")
    assert "(24,)" in message
    assert "(30,)" in message

    rng = np.random.default_rng(0)
    np.savez("t.npz", transitions=rng.dirichlet([1] * 3, (4, 3, 2)), rewards=rng.random((4, 3, 2)))
    tabular = "env=tabular env.path=t.npz env.horizon=2 transfer.queries=10 baselines=[]"
    train(f"{tabular} source.samples=50", "old")
    train(f"{tabular} pretrained=old", "new")
    for run in ("old", "new"):
        assert "not held out" in refusal(f"{tabular} pretrained={run} target.tasks=2")


def test_tensorboard_has_the_results_at_increasing_steps(grid):
    points, rows = scalars(grid), read(grid / "results.json")["rows"]
    assert {tag.split("/")[0] for tag in points} == {"kappa", "gap", "loss", "representation"}
    for tag, entries in events(grid).items():
        steps = [step for step, _ in entries]
        assert steps == sorted(set(steps)), tag
    assert all(math.isfinite(value) for entries in points.values() for _, value in entries)
    gaps = [(rows[i]["normalized_gap"] + rows[i + 1]["normalized_gap"]) / 2 for i in (0, 2)]
    curve = dict(points["gap/normalized_by_queries/learned"])
    assert curve == pytest.approx({20: gaps[0], 100: gaps[1]})
    assert dict(points["kappa/distribution/oracle"]) == pytest.approx(
        dict.fromkeys([1, 2, 3, 4], 100)
    )
    assert points["gap/final_normalized_gap/learned"] == [(0, pytest.approx(gaps[1]))]
    assert all(charts(grid).values())
    assert events(grid)["representation/policy_on_the_maze"][0][1].image.width > 500


def test_tensorboard_has_the_hyperparameters_beside_the_final_metrics(grid):
    content = {tag: each[0][1].metadata.plugin_data.content for tag, each in events(grid).items()}
    start = metadata.parse_session_start_info_plugin_data(content[metadata.SESSION_START_INFO_TAG])
    assert start.hparams["source.samples"].number_value == 150
    assert start.hparams["transfer.queries"].string_value == "[20, 100]"
    assert "gap/final_normalized_gap/learned" in content


@pytest.mark.slow
def test_the_terminal_shows_the_table_the_warnings_and_where_to_look():
    screen = succeed(f"{MDP} transfer.queries=2 hydra.run.dir=run")
    rows = read("run/results.json")["rows"]
    line = next(line.split() for line in screen.splitlines() if line.startswith("  learned"))
    gap = (rows[0]["normalized_gap"] + rows[1]["normalized_gap"]) / 2
    assert (line[1], line[-1]) == ("2", f"{gap:.3f}")
    assert screen.endswith("tensorboard --logdir run\n")
    # Too few pairs are the point of a prior, and a fault only without one.
    assert "cannot determine" not in screen
    screen = succeed(f"{MDP} representation.dim=3 transfer.queries=2 transfer.prior=false")
    assert "Warning: learned: n = 2 pairs cannot determine d = 3 weights, so κ is" in screen
