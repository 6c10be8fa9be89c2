"""Users' own columns, derived successors, and the trip of a log through a file."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtrl.core.atomic import check_new
from mtrl.core.errors import InputError
from mtrl.files import Layout, read_log, write_log
from mtrl.files.csv_writer import write_csv

COLUMNS = {
    "task": "site",
    "episode": "run",
    "obs": ["level", "road"],
    "categorical": ["road"],
    "action": "move",
    "reward": "profit",
}
OWN = """site,run,level,road,move,profit,comment
A,1,0.5,dry,left,1,x
B,1,1.5,wet,right,2,
A,1,2.5,wet,right,4,
B,1,3.5,dry,left,8,
A,2,4.5,dry,left,16,
"""


@pytest.fixture
def save(tmp_path):
    def save(text):
        (tmp_path / "log.csv").write_text(text, encoding="utf-8")
        return tmp_path / "log.csv"

    return save


def test_terminal_ends_keep_every_row(save):
    log = read_log(save(OWN), columns=COLUMNS, episode_end="terminal")
    assert log.observations[:2].tolist() == [[0.5, 1, 0], [1.5, 0, 1]]
    assert log.next_observations[:2].tolist() == [[2.5, 0, 1], [3.5, 1, 0]]
    assert log.terminated.tolist() == [False, False, True, True, True]
    assert log.episodes.tolist() == [0, 1, 0, 1, 2]
    assert (log.layout.action_names, log.levels) == (("left", "right"), None)
    assert "ignored the columns 'comment'" in log.notes[1]
    assert "3 of 5 rows had no successor" in log.notes[0]


def test_cut_off_rows_count_only_towards_returns(save):
    log = read_log(save(OWN), columns=COLUMNS, episode_end="cutoff")
    assert (log.rewards.tolist(), log.terminated.tolist()) == ([1, 2], [False, False])
    assert log.truncated.all()
    tasks, returns = log.episode_returns(discount=0.5)
    assert (tasks.tolist(), returns.tolist()) == ([0, 1, 0], [3, 6, 16])
    assert log.episode_returns(horizon=1)[1].tolist() == [1, 2, 16]


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 2), st.booleans()), min_size=1))
def test_successors_match_a_literal_search(tmp_path_factory, rows):
    rows = [(0, 9, True), (1, 9, True), *rows]
    tasks, episodes, ends = zip(*rows, strict=True)
    path, places = tmp_path_factory.mktemp("episodes") / "log.csv", list(range(len(rows)))
    table = {"task": tasks, "episode": episodes, "terminated": ends, "action": tasks}
    write_csv(path, table | {"obs_0": places, "reward": places})
    expected = []
    for place, (task, episode, ended) in enumerate(rows):
        later = [other for other in places[place + 1 :] if rows[other][:2] == (task, episode)]
        if ended or later:
            expected.append([place, place if ended else later[0]])
    log = read_log(path)
    assert np.hstack([log.observations, log.next_observations]).tolist() == expected
    assert log.episode_returns()[1].sum() == sum(places)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (OWN, {"columns": COLUMNS}, "env.episode_end"),
        (OWN, {"columns": COLUMNS, "episode_end": "end"}, "terminal, cutoff"),
        (OWN, {"columns": COLUMNS | {"task": "plant"}}, "no column 'plant'"),
        (OWN, {"columns": COLUMNS | {"rewards": "profit"}}, "A key of env.columns"),
        (OWN, {"columns": COLUMNS | {"next_obs": ["a"]}}, "one column for each"),
        (OWN, {"columns": COLUMNS | {"action": "profit"}}, "twice"),
        (OWN, {"columns": COLUMNS, "episode_end": "cutoff", "num_actions": 1}, "2 actions"),
        (OWN + "C,1,1,dry,left,1,", {"columns": COLUMNS, "episode_end": "cutoff"}, "task 'C'"),
        ("obs_0,action,reward,terminated\n1,0,1,0\n", {}, "no column 'episode'"),
        ("obs_0,action,reward,next_obs_0\n1,0,1,0\n", {}, "no column 'terminated'"),
        ("episode,obs_0,action,reward,truncated\n1,1,0,1,0\n", {}, "row 2.*env.episode_end"),
        ("episode,level,obs_0,action,reward,terminated\n1,1,1,0,1,0\n1,3,1,0,1,1", {}, "row 3"),
        ("level,obs_0,action,reward,next_obs_0,terminated\n0,1,0,1,1,0", {}, "count from 1"),
        ("obs_0,action,reward,next_obs_0,terminated\n1,2,1,1,0", {"num_actions": 2}, "0 to 1"),
    ],
)
def test_what_would_need_guessing_is_refused(save, text, options, message):
    with pytest.raises(InputError, match=message):
        read_log(save(text), **options)


def test_actions_that_the_data_lacks_can_be_declared(save):
    path = save("obs_0,action,reward,next_obs_0,terminated\n1,1,1,,1\n")
    log = read_log(path, num_actions=4)
    assert (log.layout.num_actions, log.task_names, log.episodes) == (4, ("0",), None)
    assert log.next_observations.tolist() == [[1]]
    log = read_log(
        save(OWN), columns=COLUMNS, episode_end="cutoff", num_actions=["up", "right", "left"]
    )
    assert log.actions.tolist() == [2, 1]


def test_a_target_follows_the_sources_layout(save):
    layout = read_log(save(OWN), columns=COLUMNS, episode_end="terminal").layout
    target = "Profit,move,road,level,run\n1,right,wet,7,1\n"
    for columns in (None, COLUMNS, COLUMNS | {"obs": ["road", "level"]}):
        log = read_log(save(target), columns=columns, layout=layout, episode_end="terminal")
        assert (log.observations.tolist(), log.actions.tolist()) == ([[7, 0, 1]], [1])
        assert log.layout == layout
    for old, new, column in [("wet", "Wet", "road"), ("right", "up", "move")]:
        with pytest.raises(InputError, match=f"row 2, column '{column}': the value is '{new}'"):
            read_log(save(target.replace(old, new)), layout=layout, episode_end="terminal")


def test_a_simulators_layout_takes_renamed_columns_but_no_other_size(save):
    path = save("obs_0,obs_1,action,reward,next_obs_0,next_obs_1,terminated\n1,2,0,1,3,4,0\n")
    assert read_log(path, layout=Layout.plain((2, 1), 3)).observations.tolist() == [[[1], [2]]]
    for size, message in [(1, "'obs_1', which the run's observations lack"), (3, "no column")]:
        with pytest.raises(InputError, match=message):
            read_log(path, layout=Layout.plain((size,), 3))
    path = save("y,x,action,reward,next_x,next_y,terminated\n2,1,0,1,3,4,0\n")
    log = read_log(path, columns={"obs": ["x", "y"]}, layout=Layout.plain((2,), 3))
    assert (log.observations.tolist(), log.next_observations.tolist()) == ([[1, 2]], [[3, 4]])


@pytest.mark.parametrize("name", ["copy.csv", "copy.npz"])
def test_a_written_log_reads_back(save, tmp_path, name):
    log = read_log(save(OWN), columns=COLUMNS, episode_end="terminal")
    write_log(tmp_path / name, log)
    for options in ({"layout": log.layout}, {"columns": COLUMNS} if "csv" in name else {}):
        copy = read_log(tmp_path / name, **options)
        for key in vars(log).keys() - {"notes"}:
            np.testing.assert_equal(getattr(copy, key), getattr(log, key))


@pytest.mark.parametrize("name", ["copy.csv", "copy.npz"])
def test_a_tilde_is_the_home_folder_in_writing_as_in_reading(save, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    log = read_log(save(OWN), columns=COLUMNS, episode_end="terminal")
    write_log(f"~/{name}", log)
    assert len(read_log(f"~/{name}", layout=log.layout)) == len(log)
    with pytest.raises(InputError, match="already exists"):
        check_new(Path("~", name), (".csv", ".npz"))


def test_the_package_loads_no_torch():
    script = "import sys, mtrl.files; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("typo", ["WET", "wet.", "ｗｅｔ"])
def test_categories_that_look_alike_are_pointed_out(save, typo):
    log = read_log(save(OWN.replace("wet", typo, 1)), columns=COLUMNS, episode_end="terminal")
    assert any(typo in note and "look alike" in note for note in log.notes)
