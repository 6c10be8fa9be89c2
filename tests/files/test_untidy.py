"""Logs whose rows, names and numbers are not as a reader would wish."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtrl.core.errors import InputError
from mtrl.files import read_log, write_log
from mtrl.files.ranges import for_learning

ROWS = np.arange(36)
# Twelve episodes of three steps, whose observations count the rows.
WALKS = {"episode": ROWS // 3, "obs_0": ROWS, "action": ROWS % 2, "reward": ROWS % 3 * 1.0}
WALKS["terminated"] = ROWS % 3 == 2
MOMENTS = [datetime(2023, 12, 30, 9) + timedelta(hours=20 * int(row)) for row in ROWS]
SPELLINGS = ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S+02:00", "%d.%m.%Y %H:%M", "%d/%m/%Y %H:%M"]
SPELLINGS += ["%m/%d/%y %I:%M %p", "%b %d, %Y %H:%M", "%c", "%Y/%m/%d %H:%M:%S.%f"]
CLOCKS = [{"level": ROWS % 3 + 1}, {"Step": ROWS % 3}, {"timestamp": MOMENTS}, {"time": ROWS / 7}]
CLOCKS += [{"date": [each.strftime(style) for each in MOMENTS]} for style in SPELLINGS]


def taken(frame, rows):
    return {name: [column[row] for row in rows] for name, column in frame.items()}


def bandit(**columns):
    size = len(next(iter(columns.values())))
    plain = {"obs_0": np.arange(size) % 7, "action": np.arange(size) % 2, "reward": np.zeros(size)}
    return plain | {"episode": np.arange(size), "terminated": np.ones(size, bool)} | columns


@given(st.permutations(ROWS.tolist()), st.sampled_from(CLOCKS))
def test_rows_in_any_order_follow_their_clock(order, clock):
    log = read_log(taken(WALKS | clock, order))
    moves = dict(zip(log.observations[:, 0], log.next_observations[:, 0], strict=True))
    assert moves == {row: row + (row % 3 < 2) for row in ROWS}
    assert log.episode_returns(discount=0.5)[1].tolist() == [1] * 12


def test_an_order_that_would_need_guessing_is_refused_or_pointed_out():
    for frame in (WALKS, WALKS | {"next_obs_0": ROWS + 1, "terminated": ROWS < 0}):
        with pytest.raises(InputError, match=r"newest rows first.*env\.columns\.time"):
            read_log(taken(frame, ROWS[::-1]))
    with pytest.raises(InputError, match="column 'date': another row of the episode has the same"):
        read_log(WALKS | {"date": [1, 0, 1] * 12})
    dates = WALKS | {"when": ["01/02/2024", "02/01/2024", "03/03/2024"] * 12}
    with pytest.raises(InputError, match="could have the day or the month first"):
        read_log(dates, columns={"time": "when"})
    with pytest.raises(InputError, match="index 0, column 'when': the value is 'soon'"):
        read_log(WALKS | {"when": ["soon"] * 36}, columns={"time": "when"})
    log = read_log(WALKS | {"next_obs_0": ROWS + 5})
    assert log.episodes is None
    assert "episodes are unknown" in log.notes[0]


@pytest.mark.parametrize("more", [{}, {"next_obs_0": ROWS + 1}, {"terminated": ROWS < 0}])
@pytest.mark.parametrize("times", [[3.2, 1.1, 2], ["22:00", "23:00", "00:00"], [2, 1, 0]])
def test_a_column_that_only_looks_like_a_time_reorders_nothing(more, times):
    log = read_log(WALKS | {"time": times * 12} | more)
    assert (np.diff(log.observations[:, 0]) > 0).all()
    assert len(log.episode_returns()[1]) == 12
    assert any("keep the file's" in note for note in log.notes)


def test_a_time_alone_makes_one_long_episode():
    frame = {name: WALKS[name][::-1] for name in ("obs_0", "action", "reward")} | {"at": -ROWS}
    log = read_log(frame, columns={"time": "at"}, episode_end="cutoff")
    assert log.next_observations[:, 0].tolist() == ROWS[1:].tolist()


def test_done_is_no_termination_at_a_time_limit():
    frame = {name: column[1:] for name, column in WALKS.items()}
    frame |= {"done": frame.pop("terminated"), "next_obs_0": ROWS[1:] + 1, "reward": ROWS[1:]}
    with pytest.raises(InputError, match=r"column 'done'.*time limit.*env\.episode_end"):
        read_log(frame)
    log = read_log(frame, episode_end="cutoff")
    assert (np.flatnonzero(log.terminated).tolist(), log.truncated.sum()) == ([1], 11)
    assert read_log(frame, episode_end="terminal").terminated.sum() == 12
    assert read_log(frame, columns={"terminated": "done"}).terminated.sum() == 12
    assert read_log(frame | {"done": ROWS[1:] == 2}).terminated.sum() == 1


@pytest.mark.parametrize("delimiter", [",", " "])
def test_numpys_own_header_and_numbers_are_read(tmp_path, delimiter):
    frame = {"task": ROWS // 12} | WALKS
    table, header = np.transpose([*frame.values()]), delimiter.join(frame)
    np.savetxt(tmp_path / "log.csv", table, delimiter=delimiter, header=header)
    assert read_log(tmp_path / "log.csv").task_names == ("0", "1", "2")


def test_tasks_keep_their_names():
    log = read_log(bandit(task_id=["1E2", "10E1", "100", "100.0"]))
    assert log.task_names == ("1E2", "10E1", "100")
    assert "'task_id' counts as env.columns.task" in log.notes[0]
    assert log.of_tasks([100]).observations.tolist() == [[2], [3]]
    assert log.of_tasks([100, "1E2"], keep=False).task_names == ("10E1",)
    with pytest.raises(InputError, match="no task 'west'"):
        log.of_tasks(["west"])
    assert read_log(bandit(task_id=[1, 2]), columns={"ignore": "task_id"}).task_names == ("0",)


@pytest.mark.parametrize(
    ("actions", "options", "labels"),
    [
        ([1, 2], {}, [1, 2]),
        ([0, 250, 500], {}, [0, 250, 500]),
        ([0, 250, 500], {"num_actions": 3}, [0, 250, 500]),
        ([-1, 0, 1], {}, [-1, 0, 1]),
        ([0, 2, 4], {}, [0, 2, 4]),
        ([0, 1, 3], {}, [0, 1, 2, 3]),
        ([1, 2], {"num_actions": 3}, [0, 1, 2]),
        ([0.5, 1.5], {}, ["0.5", "1.5"]),
        ([0, 250], {"columns": {"categorical": ["action"]}}, ["0", "250"]),
    ],
)
def test_actions_keep_their_numbers(tmp_path, actions, options, labels):
    log = read_log(bandit(action=actions), **options)
    assert list(log.layout.labels) == labels
    for name in ("log.csv", "log.npz"):
        write_log(tmp_path / name, log)
        copy = read_log(tmp_path / name, layout=log.layout)
        assert copy.layout.name_actions(copy.actions).astype(float).tolist() == actions


def test_large_numbers_are_told_apart():
    log = for_learning(read_log(bandit(obs_0=1_700_000_000 + ROWS)))
    assert log.observations[:, 0].tolist() == ROWS.tolist()
    assert log.layout.encode({"obs_0": [1_700_000_003]}).tolist() == [[3]]


def test_far_out_values_are_named_and_kept():
    column = np.random.default_rng(0).normal(size=300)
    stray = column.copy()
    stray[5] = 5000
    log = read_log(bandit(obs_0=stray, obs_1=0 * column, reward=stray))
    assert "index 5, column 'obs_0': 5000 is far" in log.notes[0]
    assert "'obs_1' never changes" in log.notes[1]
    assert "column 'reward': 5000 is far from all ordinary values. It is kept." in log.notes[2]
    ready = for_learning(log)
    assert (ready.observations[5, 0], ready.rewards[5]) == (5000, 5000)
    assert ready.layout.encode([-1e9, 77]).tolist() == [[-1e9, 77]]


def test_unused_columns_that_look_important_are_named():
    log = read_log(bandit(legal_0=[1, 1], action_prob=[0.5, 0.5], colour=["a", "b"]))
    assert log.notes[1:] == [
        "If 'legal_0' says which actions were allowed, name it in env.columns.legal.",
        "If 'action_prob' says the logged action's probability, name it in env.columns.propensity.",
    ]
    with pytest.raises(InputError, match="index 1, column 'p': the value is 50"):
        read_log(bandit(p=[0.5, 50]), columns={"propensity": "p"})
    assert read_log(bandit(propensity=[0.5, 0])).propensities is None


MOVES = {"action": ["go", "no go", "wait"], "may_go": [1, 0, 1], "may no go": [0, 1, 1]}
MOVES |= {"other": [1, 1, 1], "mask": [[1, 0, 1], [0, 1, 1], [1, 1, 1]]}


@pytest.mark.parametrize(
    "legal",
    [
        ["may no go", "may_go"],
        "may",
        ["may_go", "may no go", "other"],
        {"no go": "may no go", "go": "may_go"},
        "mask",
    ],
)
def test_flags_find_their_actions(legal):
    log = read_log(bandit(**MOVES), columns={"legal": legal})
    found = [log.observations[:, p].tolist() if p >= 0 else [1, 1, 1] for p in log.layout.flags]
    assert np.transpose(found).tolist() == MOVES["mask"]


@pytest.mark.parametrize(
    ("legal", "changes", "message"),
    [
        (["other"], {}, "have each name hold its action"),
        (["may_go"], {"may_go": [0, 1, 1]}, "index 0, column 'may_go': .* marked as illegal"),
        (["may_go"], {"may_go": [1, 2, 1]}, "index 1, column 'may_go': the value is 2"),
    ],
)
def test_flags_that_make_no_sense_are_refused(legal, changes, message):
    with pytest.raises(InputError, match=message):
        read_log(bandit(**MOVES | changes), columns={"legal": legal})


@pytest.mark.parametrize(
    ("actions", "legal", "expected"),
    [
        ([-1, 0, 1], {-1: "ok"}, ("ok", "", "")),
        ([-1, 0, 1], ["legal_1", "legal_-1"], ("legal_-1", "", "legal_1")),
        ([1, 11], ["legal-11"], ("", "legal-11")),
        (["buy", "sell"], ["sell_ok", "canBuy"], ("canBuy", "sell_ok")),
    ],
)
def test_a_flag_goes_by_the_sign_and_the_words_of_its_name(actions, legal, expected):
    flags = dict.fromkeys(filter(None, expected), [1] * len(actions))
    assert (
        read_log(bandit(action=actions, **flags), columns={"legal": legal}).layout.legal == expected
    )


def test_the_next_flags_are_those_of_a_row_with_that_state():
    frame = {"obs_0": [0, 1], "next_obs_0": [1, 2], "action": [0, 1], "reward": [0, 0]}
    log = read_log(frame | {"ok_0": [1, 0], "terminated": [0, 0]}, columns={"legal": ["ok_0"]})
    assert log.next_observations.tolist() == [[1, 0], [2, 1]]
    assert "after 1 rows it is unknown which actions were legal" in log.notes[1]
