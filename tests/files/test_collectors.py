"""What real collectors write is read as the episodes that were played."""

from functools import cache

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from mtrl.core.errors import InputError
from mtrl.files import read_log

FAMILIES = ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"]


class Witness(gymnasium.Wrapper):
    """Keeps the true steps, which are the oracle."""

    def __init__(self, name):
        super().__init__(gymnasium.make(name, max_episode_steps=14))
        self.steps = []

    def reset(self, **arguments):
        self.seen, info = super().reset(**arguments)
        return self.seen, info

    def step(self, action):
        after, reward, *flags, info = super().step(action)
        self.steps.append((np.ravel(self.seen), action, reward, np.ravel(after), *flags))
        self.seen = after
        return after, reward, *flags, info


def frame_of(rows, **more):
    names = ["obs", "action", "reward", "next_obs", "terminated", "truncated"]
    return {
        name: np.array(cells) for name, cells in zip(names, zip(*rows, strict=True), strict=True)
    } | more


@cache
def collected(name, mode):
    """The rows of a loop over three envs, labelled by their env, and the true steps likewise."""
    vector = SyncVectorEnv([lambda: Witness(name)] * 3, autoreset_mode=mode)
    vector.action_space.seed(0)
    seen, rows = vector.reset(seed=0)[0], []
    for _ in range(200):
        actions = vector.action_space.sample()
        after, rewards, *flags, _ = vector.step(actions)
        rows += zip(
            seen.reshape(3, -1), actions, rewards, after.reshape(3, -1), *flags, strict=True
        )
        seen = after
    labels = [place for place, env in enumerate(vector.envs) for _ in env.steps]
    true = frame_of([step for env in vector.envs for step in env.steps], episode=labels)
    return frame_of(rows, episode=np.arange(len(rows)) % 3), true


def moves(log):
    """Its transitions, without the next observations that nothing needs."""
    after = np.where(log.terminated[:, None], 0, log.next_observations)
    return sorted(map(tuple, np.column_stack([log.observations, log.rewards, after]).tolist()))


def returns(log):
    return sorted(log.episode_returns()[1].round(6))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_clean_log_loses_no_row(name):
    _, true = collected(name, AutoresetMode.NEXT_STEP)
    assert len(read_log(true)) == len(true["reward"])


@pytest.mark.parametrize("derived", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_next_step_autoreset_leaves_no_row_of_a_reset(name, derived):
    frames = collected(name, AutoresetMode.NEXT_STEP)
    read, true = (
        read_log({k: v for k, v in f.items() if k != "next_obs" or not derived}) for f in frames
    )
    assert (moves(read), returns(read)) == (moves(true), returns(true))


@pytest.mark.parametrize("name", FAMILIES)
def test_same_step_autoreset_leaves_no_move_to_a_reset(name):
    read, true = map(read_log, collected(name, AutoresetMode.SAME_STEP))
    assert set(moves(read)) <= set(moves(true))
    assert len(read) >= len(true) - true.truncated.sum()
    assert returns(read) == returns(true)


def test_observations_that_alias_the_next_ones_are_refused():
    _, true = collected("CartPole-v1", AutoresetMode.NEXT_STEP)
    with pytest.raises(InputError, match=r"equals its next one.*Copy it"):
        read_log(true | {"obs": true["next_obs"]})


@pytest.mark.parametrize("labelled", [True, False])
def test_a_flag_that_stays_set_ends_its_episode_once(labelled):
    ends = [1, 2, 9, 3, 0, 9, 2, 1]
    rows = [
        (e, t, t % 2, t >= end, t >= end, t == 4) for e, end in enumerate(ends) for t in range(5)
    ]
    frame = pd.DataFrame(
        rows, columns=["episode", "obs_0", "action", "reward", "terminals", "timeouts"]
    )
    log = read_log(frame if labelled else frame.drop(columns="episode"))
    assert log.episode_returns()[1].tolist() == [end < 9 for end in ends]
    assert log.observations[log.terminated, 0].tolist() == [end for end in ends if end < 9]


@pytest.mark.parametrize("flagged", ["last step", "final row"])
def test_a_last_row_may_hold_only_the_final_observation(tmp_path, flagged):
    early, late = ("1", "") if flagged == "last step" else ("0", "1")
    lines = [
        "episode,obs_0,action,reward,terminated",
        "1,0,a,1,0",
        f"1,1,b,2,{early}",
        f"1,2,,,{late}",
    ]
    lines += ["2,5,a,4,0", "2,6,,,", "3,7,b,8,0", "3,8,a,16,0"]
    (tmp_path / "log.csv").write_text("\n".join(lines))
    log = read_log(tmp_path / "log.csv")
    assert np.hstack([log.observations, log.next_observations]).tolist() == [
        [0, 1],
        [1, 2],
        [5, 6],
        [7, 8],
    ]
    assert log.terminated.tolist() == [False, True, False, False]
    assert log.episode_returns()[1].tolist() == [3, 4, 24]
    (tmp_path / "log.csv").write_text("\n".join([*lines[:2], "1,9,,,", *lines[2:]]))
    with pytest.raises(InputError, match="row 3, column 'reward': the value is missing"):
        read_log(tmp_path / "log.csv")


def test_single_decisions_are_read_by_following_the_advice(tmp_path):
    path = tmp_path / "clicks.csv"
    pd.DataFrame({"timestamp": range(9), "obs_0": 1, "action": [0, 1, 2] * 3, "reward": 1}).to_csv(
        path
    )
    with pytest.raises(InputError, match=r"decision of its own, set env\.episode_end=terminal"):
        read_log(path)
    for columns in ({}, {"time": "timestamp"}, {"episode": "(column 1)"}):
        log = read_log(path, columns=columns, episode_end="terminal")
        assert log.episode_returns()[1].tolist() == [1] * 9


def without(frame, *names):
    return {name: cells for name, cells in frame.items() if name not in names}


@pytest.mark.parametrize("name", FAMILIES)
def test_next_observations_show_the_episodes_of_envs_that_take_turns(name):
    interleaved, true = collected(name, AutoresetMode.NEXT_STEP)
    read, true = read_log(without(interleaved, "episode")), read_log(true)
    assert (moves(read), returns(read)) == (moves(true), returns(true))


@pytest.mark.parametrize("lacking", [[], ["truncated"]])
def test_next_observations_show_the_episodes_of_one_env(lacking):
    _, true = collected("CartPole-v1", AutoresetMode.NEXT_STEP)
    first = {name: np.array(cells)[np.equal(true["episode"], 0)] for name, cells in true.items()}
    assert returns(read_log(without(first, "episode", *lacking))) == returns(read_log(first))


def test_independent_rows_have_no_episodes_however_often_a_state_recurs():
    before, after = np.random.default_rng(0).random((2, 2000)) < 0.03
    frame = {"obs_0": before, "next_obs_0": after, "action": [0, 1] * 1000, "reward": after}
    assert read_log(frame | {"terminated": [False] * 2000}).episodes is None


@pytest.mark.parametrize("counts_episodes", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_column_called_env_id_tells_the_envs_apart(name, counts_episodes):
    frame = without(collected(name, AutoresetMode.SAME_STEP)[0], "next_obs")
    renamed = without(frame, "episode") | {"env_id": frame["episode"]}
    if counts_episodes:
        ended = (frame["terminated"] | frame["truncated"]).reshape(-1, 3)
        renamed["episode"] = (ended.cumsum(0) - ended).ravel()
    assert moves(read_log(renamed)) == moves(read_log(frame))


@pytest.mark.parametrize(
    ("name", "clock"),
    [("CartPole-v1", {}), ("Pendulum-v1", {}), ("FrozenLake-v1", {"step": np.arange(600) // 3})],
)
def test_envs_that_take_turns_give_no_next_observations_until_they_are_named(name, clock):
    frame = without(collected(name, AutoresetMode.SAME_STEP)[0], "next_obs")
    unnamed = without(frame, "episode") | {"copy": frame["episode"]} | clock
    with pytest.raises(InputError, match=r"(3 envs took turns|side by side).*columns\.episode"):
        read_log(unnamed)
    assert moves(read_log(unnamed, columns={"episode": "copy"})) == moves(read_log(frame))


def test_a_calendar_is_not_taken_for_envs_in_turn():
    days, rng = np.arange(700), np.random.default_rng(0)
    frame = {"obs_0": days % 7, "obs_1": rng.normal(size=700), "step": days, "action": days % 2}
    assert len(read_log(frame | {"reward": days, "done": days == 699})) == 700


@pytest.mark.parametrize("name", FAMILIES)
def test_the_unfilled_rows_of_a_replay_buffer_are_left_out(name):
    true = without(collected(name, AutoresetMode.NEXT_STEP)[1], "episode")
    padded = {key: np.concatenate([cells, np.zeros_like(cells)]) for key, cells in true.items()}
    assert moves(read_log(padded)) == moves(read_log(true))


@pytest.mark.parametrize("suffix", ["jsonl", "ndjson.gz"])
def test_json_lines_hold_the_same_rows(tmp_path, suffix):
    _, true = collected("CartPole-v1", AutoresetMode.NEXT_STEP)
    frame = pd.DataFrame({name: np.array(cells).tolist() for name, cells in true.items()})
    frame.to_json(tmp_path / f"log.{suffix}", orient="records", lines=True, double_precision=15)
    assert moves(read_log(tmp_path / f"log.{suffix}")) == moves(read_log(true))
    frame.to_json(tmp_path / "log.json", orient="records")
    with pytest.raises(InputError, match="one JSON object on each line"):
        read_log(tmp_path / "log.json")
