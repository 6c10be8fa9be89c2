import csv

import numpy as np
import pytest

from mtrl.core.errors import InputError
from mtrl.files import Layout, read_log, read_states, write_trials
from mtrl.files.fields import Field

LAYOUT = Layout(
    (Field("speed", next_name="speed after"), Field("road", categories=("dry", "wet"))),
    num_actions=2,
    action_names=("+brake", "coast"),
    roles=(("action", "move"), ("reward", "profit"), ("episode", "run")),
)
CANDIDATES = "Road;id;Speed;level;run\ndry;007;0,123456789012;1;5\nwet;=cmd;-2,5;3;5\n"


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_a_filled_in_form_is_a_log(tmp_path):
    (tmp_path / "states.csv").write_text(CANDIDATES)
    candidates = read_states(tmp_path / "states.csv", LAYOUT)
    assert candidates.observations[1].tolist() == [-2.5, 0, 1]
    assert candidates.levels.tolist() == [1, 3]

    form = tmp_path / "trials.csv"
    write_trials(form, candidates, [1, 0, 1], [0, 1, 1], LAYOUT)
    rows = rows_of(form)
    outcome = {"profit": "2", "speed after": "4", "next_road": "dry", "terminated": "no"}
    state = {"id": "007", "level": "1", "speed": "0.123456789012", "road": "dry", "move": "coast"}
    assert rows[1] == state | dict.fromkeys(outcome, "")
    assert (rows[0]["id"], rows[0]["move"]) == ("'=cmd", "'+brake")

    def fill(count):
        with form.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows([row | outcome for row in rows[:count]] + rows[count:])
        return read_log(form, layout=LAYOUT)

    with pytest.raises(InputError, match=r"row 4, column 'profit'.*Fill it in, or delete the row"):
        fill(2)
    log = fill(3)
    np.testing.assert_array_equal(log.observations, candidates.observations[[1, 0, 1]])
    assert (log.actions.tolist(), log.levels.tolist()) == ([0, 1, 1], [3, 1, 3])
    assert log.next_observations.tolist() == [[4, 1, 0]] * 3


def test_a_log_serves_as_candidates_without_its_outcomes(tmp_path):
    layout, obs = Layout.plain((1, 2), 2), np.arange(4).reshape(2, 1, 2)
    np.savez(tmp_path / "log.npz", obs=obs, next_obs=obs, reward=[1, 2], task=["a", "b"], seed=0)
    write_trials(tmp_path / "out.csv", read_states(tmp_path / "log.npz", layout), [1], [0], layout)
    empty = dict.fromkeys(["reward", "next_obs_0", "next_obs_1", "terminated"], "")
    state = {"task": "b", "obs_0": "2", "obs_1": "3", "action": "0"}
    assert rows_of(tmp_path / "out.csv") == [state | empty]


def test_a_single_column_may_have_decimal_commas(tmp_path):
    (tmp_path / "states.csv").write_text("obs_0\n0,5\n\n2\n")
    states = read_states(tmp_path / "states.csv", Layout.plain((1,), 2))
    assert states.observations.tolist() == [[0.5], [2]]


def test_a_row_of_totals_is_no_state(tmp_path):
    (tmp_path / "states.csv").write_text("id,obs_0\na,1\nb,2\nTotal,3\n")
    with pytest.raises(InputError, match="row 4, column 'id'"):
        read_states(tmp_path / "states.csv", Layout.plain((1,), 2))


def test_trials_may_be_written_to_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "states.csv").write_text(CANDIDATES)
    write_trials("~/trials.csv", read_states("~/states.csv", LAYOUT), [0], [1], LAYOUT)
    assert len(rows_of(tmp_path / "trials.csv")) == 1
