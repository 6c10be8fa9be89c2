"""Working through files alone: collect, train, suggest, transfer."""

import csv
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import mtrl
from mtrl.envs import NoisyGrid
from mtrl.files import read_log
from tests.fixtures.commands import ROOT, call, editing, read, refusal, succeed, train
from tests.fixtures.events import charts, scalars


def write_rows(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def read_rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def columns(name, vector):
    return {f"{name}_{index}": number for index, number in enumerate(vector.tolist())}


@pytest.mark.slow
def test_suggested_trials_solve_the_noisy_grid_and_beat_random_ones():
    env = NoisyGrid(num_sources=80, num_targets=4)
    generator = torch.Generator().manual_seed(0)
    succeed("collect source.tasks=80 --samples 1000 --out source.npz")
    train("env=logged env.source=source.npz env.horizon=10", "features")
    states = env.states(1000, 1, generator)
    candidates = [{"id": i, **columns("obs", x)} for i, x in enumerate(states.observations)]
    write_rows("candidates.csv", candidates)
    advice = succeed("suggest features --candidates candidates.csv --count 150 --out trials.csv")
    assert "Wrote 150 trials" in advice
    suggested = read_rows("trials.csv")
    assert [row["reward"] for row in suggested] == [""] * 150
    actions = torch.randint(4, (150,), generator=generator).tolist()
    random = [{**row, "action": action} for row, action in zip(candidates, actions, strict=False)]

    def gap(name, trials):
        handles = states.handles[[int(row["id"]) for row in trials]]
        actions, answered = torch.tensor([int(row["action"]) for row in trials]), []
        for task in range(80, 84):
            step = env.step(task, handles, actions, 1, generator)
            answered += [
                row
                | {"task": task, "reward": float(step.rewards[i])}
                | {"terminated": bool(step.terminated[i])}
                | columns("next_obs", step.next_states.observations[i])
                for i, row in enumerate(trials)
            ]
        write_rows(f"{name}.csv", answered)
        train(f"env=logged env.target={name}.csv pretrained=features baselines=[]", name)
        run = mtrl.load(name)
        gaps = [mtrl.evaluate(env, 80 + i, run.policy(i)).normalized_gap for i in range(4)]
        record, policy = (
            columns("obs", torch.eye(100)[3]),
            run.policy(run.results["rows"][2]["task_name"]),
        )
        assert torch.equal(policy.q_values(record), run.policy(2).q_values(torch.eye(100)[3:4]))
        return np.mean(gaps)

    designed = gap("suggested", suggested)
    assert designed < gap("random", random)
    assert designed <= 0.03


def test_fewer_trials_than_levels_go_to_the_first_levels():
    lock = "env=combination_lock env.horizon=3 env.num_actions=3 env.donors=3 target.tasks=1"
    succeed(f"collect {lock} --targets --samples 20 --out states.csv")
    run = ROOT / "tests/fixtures/format_1/lock"
    succeed(f"suggest {run} --candidates states.csv --count 2 --out t.csv")
    assert [row["level"] for row in read_rows("t.csv")] == ["1", "2"]


def mean_return(env, policy, episodes=40):
    total = 0
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed)
        for level in range(1, policy.spec.horizon + 1):
            observation, reward, ended, _, _ = env.step(int(policy.act([observation], level)))
            total += reward
            if ended:
                break
    return total / episodes


@pytest.mark.slow
def test_episodes_from_gymnasium_train_a_policy_that_beats_their_collector():
    tasks = " ".join(f'--task {{"success_rate":{rate}}}' for rate in (0.7, 0.8, 1.0))
    lake = "collect --gymnasium FrozenLake-v1 --episodes 300"
    succeed(f"{lake} {tasks} --out source.csv")
    succeed(f'{lake} --task {{"success_rate":0.9}} seed=1 --out target.csv')
    command = "env=logged env.source=source.csv env.target=target.csv env.horizon=20 baselines=[]"
    (row,) = train(command, "run")["rows"]
    env = gymnasium.make("FrozenLake-v1", success_rate=0.9)
    achieved = mean_return(env, mtrl.load("run").policy())
    assert row["logged_return"] < 0.05
    assert achieved >= 0.6
    assert (row["value"], row["gap"], row["normalized_gap"]) == (None, None, None)
    assert row["estimated_value_low"] <= row["estimated_value"] <= row["estimated_value_high"]


class Doors(gymnasium.Env):
    """The door whose number is shown pays, and the weather is noise."""

    observation_space = spaces.Dict(sign=spaces.Discrete(3), weather=spaces.Box(0, 1, (2,)))
    action_space = spaces.Discrete(3)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def step(self, action):
        reward = self.prize * (action == self.sign)
        return self.look(), reward, False, False, {}

    def look(self):
        self.sign = int(self.np_random.integers(3))
        return {"sign": self.sign, "weather": self.np_random.random(2, np.float32)}


def test_a_policy_takes_the_dict_observations_that_were_collected(monkeypatch):
    monkeypatch.setitem(
        gymnasium.registry, "Doors-v0", gymnasium.envs.registration.EnvSpec("Doors-v0", Doors)
    )
    tasks = '--task {"prize":1} --task {"prize":2}'
    succeed(f"collect --gymnasium Doors-v0 {tasks} --episodes 30 --max-steps 5 --out log.csv")
    log = read_log("log.csv")
    assert (len(log), log.terminated.sum(), log.truncated.sum()) == (300, 0, 60)
    train("env=logged env.source=log.csv env.horizon=2", "run")
    policy = mtrl.load("run").policy(method="zero_shot")
    assert mean_return(Doors(), policy) == 2


NAMES = (
    "env=logged env.horizon=2 env.columns.task=site env.columns.action=move "
    "env.columns.reward=profit env.columns.obs=[speed,road] env.columns.categorical=[road]"
)
SITUATIONS = {"speed": np.array([-0.9, 0.9, -0.9, 0.9]), "road": ["dry", "dry", "wet", "wet"]}
BEST = ["push", "brake", "coast", "coast"]


def write_drives(path, sizes, moves=("brake", "coast", "push"), unit=1.0):
    """Coasting pays on a wet road, and on a dry one whatever brings the speed toward 0."""
    rng, rows = np.random.default_rng(len(sizes)), []
    for scale, (site, size) in enumerate(sizes.items(), 1):
        for _ in range(size):
            (speed, later), roads = rng.uniform(-1, 1, 2), rng.choice(["dry", "wet"], 2)
            move = rng.choice(moves)
            profit = {"brake": speed, "push": -speed, "coast": 3.0 * (roads[0] == "wet")}[move]
            rows.append(
                {"site": site, "speed": speed * unit, "road": roads[0], "move": move}
                | {"profit": scale * profit, "next_speed": later * unit, "next_road": roads[1]}
                | {"terminated": False, "driver": "Zoë"}
            )
    write_rows(path, rows)


def moves(folder, observations, **which):
    run = mtrl.load(folder)
    return run.layout.name_actions(run.policy(**which).act(observations).numpy()).tolist()


def test_named_columns_and_unequal_tasks_without_a_target_give_the_zero_shot_policy():
    write_drives("old.csv", {"Århus": 400, "Bern": 25, "=Cádiz": 150})
    results = train(f"{NAMES} env.source=old.csv", "run")
    assert results["source"]["tasks"] == 3
    assert [(row["method"], row["gap"]) for row in results["rows"]] == [("zero_shot", None)]
    assert any("driver" in note for note in results["notes"])
    assert moves("run", SITUATIONS, method="zero_shot") == BEST
    assert moves("run", SITUATIONS) == BEST

    write_rows("states.csv", [{"speed": 0.5, "road": "icy"}])
    succeed("suggest run --candidates states.csv --count 1 --out trials.csv")
    assert "icy" in Path("trials.csv").read_text()
    assert "not held out" in refusal("env=logged env.target=old.csv pretrained=run")


def test_actions_that_the_target_never_took_are_reported():
    write_drives("old.csv", {"a": 200, "b": 200, "c": 200})
    write_drives("new.csv", {"large": 120, "small": 12}, moves=("brake", "coast"))
    results = train(f"{NAMES} env.source=old.csv env.target=new.csv baselines=[]", "run")
    rows = [(r["task_name"], r["queries"], r["uncovered_actions"]) for r in results["rows"]]
    assert rows == [("large", 120, ["push"]), ("small", 12, ["push"])]
    assert "new.csv never takes action push in task large, small." in results["notes"]
    assert any("task small" in text and "too thin" in text for text in results["warnings"])

    have = "suggest run --candidates old.csv --count 3 --out trials.csv --have"
    assert "new.csv has 2 tasks" in refusal(f"{have} new.csv")
    write_drives("one.csv", {"large": 120}, moves=("brake", "coast"))
    succeed(f"{have} one.csv")
    assert [row["move"] for row in read_rows("trials.csv")] == ["push"] * 3
    assert "already exists" in refusal(f"{have} one.csv")


@pytest.mark.parametrize("features", ["", "representation=mlp fitter.steps=20"])
@pytest.mark.slow
def test_the_unit_of_a_column_changes_no_action(features):
    speeds, chosen = np.linspace(-1, 1, 40), []
    for name, unit in (("plain", 1.0), ("scaled", 1e6)):
        write_drives(f"{name}_old.csv", {"a": 100, "b": 100, "c": 100}, unit=unit)
        write_drives(f"{name}_new.csv", {"d": 60}, unit=unit)
        files = f"env.source={name}_old.csv env.target={name}_new.csv"
        train(f"{NAMES} {files} {features} trainer.sweeps=1 baselines=[]", name)
        chosen.append(moves(name, {"speed": speeds * unit, "road": ["dry", "wet"] * 20}))
    assert chosen[0] == chosen[1]
    assert len(set(chosen[0])) > 1


@pytest.mark.slow
def test_without_a_target_the_planners_settings_decide_the_policy():
    succeed("collect env=linear_mdp env.input_dim=20 source.tasks=4 --samples 40 --out source.npz")
    command = "env=logged env.source=source.npz env.horizon=3"
    for caution in (0, 3):
        train(f"{command} transfer.caution={caution}", f"run{caution}")
    bold, careful = (mtrl.load(f"run{n}").policy().q_values(torch.eye(5), 1) for n in (0, 3))
    assert careful.mean() < bold.mean()
    assert "no effect without env.target" in refusal(f"{command} transfer.fallback=false")


def write_grid(path, *goals):
    """Each pair of a 3×3 grid once for each task, which pays in one cell."""
    rows = [
        {"task": task, "obs_0": x, "obs_1": y, "action": action, "reward": int((x, y) == goal)}
        | {"next_obs_0": 0, "next_obs_1": 0, "terminated": 1}
        for task, goal in enumerate(goals)
        for x, y, action in np.ndindex(3, 3, 2)
    ]
    write_rows(path, rows)


def test_a_target_that_mirrors_a_source_is_held_out_and_its_copy_is_not():
    write_grid("old.csv", (0, 2), (1, 1))
    write_grid("new.csv", (2, 0))
    train("env=logged env.source=old.csv env.target=new.csv env.horizon=1 baselines=[]", "run")
    assert "not held out" in refusal("env=logged env.target=old.csv pretrained=run")
    with editing("run/checkpoint/manifest.json") as manifest:  # As format 1 has them.
        manifest["source_ids"] = [each.split()[0] for each in manifest["source_ids"]]
    assert "not held out" in refusal("env=logged env.target=old.csv pretrained=run")
    advice = succeed("suggest run --candidates new.csv --count 2 --out a;b.csv")
    assert "'env.target=a;b.csv'" in advice


def test_the_final_metrics_are_means_over_logs_of_any_size():
    write_drives("all.csv", {"a": 200, "b": 200, "c": 100, "d": 150})
    rows = train(f"{NAMES} env.source=all.csv env.target_tasks=[c,d] baselines=[]", "run")["rows"]
    ((_, final),) = scalars("run")["gap/final_estimated_value/learned"]
    assert final == pytest.approx(np.mean([row["estimated_value"] for row in rows]))
    assert final != pytest.approx(rows[-1]["estimated_value"])
    shown = charts("run")
    assert all(shown.values())
    gains = sorted(row["improvement"] for row in rows)
    assert sorted(shown["Improvement on the logged rule"]) == pytest.approx(gains)


def test_a_large_table_loses_a_tie_and_a_resumed_run_does_not_choose_again(monkeypatch):
    rng = np.random.default_rng(0)
    states = rng.integers(12, size=(3000, 2))
    arrays = {"obs": states, "action": rng.integers(20, size=3000), "reward": rng.normal(size=3000)}
    np.savez("noise.npz", **arrays)
    command = "env=logged env.source=noise.npz env.horizon=1 env.episode_end=terminal baselines=[]"
    with monkeypatch.context() as patch:
        patch.setattr("mtrl.learning.stage.SourceStage._fit", lambda *_: sys.exit(1))
        assert call(f"{command} hydra.run.dir=run").code == 1
    monkeypatch.setattr("mtrl.learning.stage.choose_on_log", lambda *_: pytest.fail("It chose."))
    succeed("resume=run")
    choice = read("run/results.json")["source"]["representation"]
    assert "one_hot" in choice["tried"]
    assert choice["chosen"] == "linear"
