"""Logs as other programs export them, each of which gives the clean log or names its fault."""

import gzip
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import gymnasium
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from mtrl.access.envs import layout_for_env
from mtrl.core.errors import InputError
from mtrl.files import Layout, read_log, read_states, write_log
from tests.files.test_forms import FRAME, check
from tests.files.test_untidy import ROWS, WALKS, bandit, taken


def hdf5(frame, path):
    with h5py.File(path, "w") as file:
        for name, cells in frame.items():
            file[name] = cells.tolist() if name in ("task", "action") else cells.to_numpy()
        file["metadata/policy/weight"] = np.eye(7)


FORMS = {
    "log.csv": lambda frame, path: frame.to_csv(path, index=False),
    "log.tsv.gz": lambda frame, path: path.write_bytes(
        gzip.compress(frame.to_csv(sep="\t").encode("utf-16"))
    ),
    "log.xlsx": lambda frame, path: frame.to_excel(path),
    "log.parquet": lambda frame, path: frame.set_index(["task", "episode"]).to_parquet(path),
    "polars": lambda frame, path: (
        pl.from_pandas(frame)
        .cast({"action": pl.Categorical})
        .write_parquet(path, partition_by="task")
    ),
    "log.npz": lambda frame, path: np.savez(path, **frame.to_dict("list")),
    "log.hdf5": hdf5,
}


@settings(max_examples=8)
@given(
    names=st.lists(
        st.sampled_from(["007", "7", "A→B", "été", "№2", "a, b/c"]), min_size=1, unique=True
    ),
    numbers=st.lists(st.integers(-(10**6), 10**6), min_size=4, max_size=12),
)
@pytest.mark.slow
def test_one_log_reads_alike_in_every_form(tmp_path_factory, names, numbers):
    rows = np.arange(len(numbers))
    frame = pd.DataFrame({"task": np.sort(np.resize(names, len(rows))), "episode": rows // 2})
    frame = frame.assign(obs_0=np.divide(numbers, 64), action=np.where(rows % 2, "up", "é"))
    frame = frame.assign(reward=rows / 16, next_obs_0=frame.obs_0 + 1, terminated=rows % 2 == 1)
    folder = tmp_path_factory.mktemp("forms")
    for name, write in FORMS.items():
        write(frame, folder / name)
    in_memory = [frame.set_index(["task", "episode"]), pl.from_pandas(frame), pa.table(frame)]
    for source in [*(folder / name for name in FORMS), *in_memory]:
        log = read_log(source, missing=[])
        columns = (np.take(log.task_names, log.tasks), log.observations[:, 0], log.rewards)
        read = zip(*columns, log.layout.name_actions(log.actions), log.terminated, strict=True)
        wanted = frame[["task", "obs_0", "reward", "action", "terminated"]].itertuples(index=False)
        assert sorted(read) == sorted(map(tuple, wanted)), source


@pytest.mark.parametrize(
    ("name", "encoding"), [("A→B", "utf-8"), ("Ölpresse №2", "utf-8"), ("été", "cp1252")]
)
def test_a_name_in_every_row_stays_as_it_was_typed(tmp_path, name, encoding):
    pd.DataFrame(bandit(task=[name] * 50)).to_csv(tmp_path / "log.csv", encoding=encoding)
    assert read_log(tmp_path / "log.csv").task_names == (name,)


# They pass the end of summer time in Berlin, where 02:20 comes twice.
NIGHT = [datetime(2024, 10, 26, 23, 40, tzinfo=UTC) + timedelta(minutes=20 * n) for n in range(36)]
ZONED = ["%Y-%m-%d %H:%M:%S %Z", "%d/%b/%Y:%H:%M:%S %z", "%a, %d %b %Y %H:%M GMT%z"]


@pytest.mark.parametrize("style", ZONED)
def test_times_with_zones_order_a_file_that_is_newest_first(style):
    times = [each.astimezone(ZoneInfo("Europe/Berlin")).strftime(style) for each in NIGHT]
    log = read_log(taken(WALKS | {"timestamp": times}, ROWS[::-1]))
    assert log.observations[:, 0].tolist() == ROWS.tolist()
    assert np.diff(log.times).tolist() == [1200] * 35


@pytest.mark.parametrize(
    "times",
    [
        ["Nov-24", "Dec-24", "Jan-25"],
        ["11/24", "12/24", "01/25"],
        ["24-03-30", "24-03-31", "24-04-01"],
        ["Mon", "Wed", "Fri"],
        ["22:30", "23:30", "00:30"],
        ["31.12.2024", "2025-01-01", "2 January 2025"],
    ],
)
def test_a_log_that_is_in_order_is_never_reordered(times):
    frame = WALKS | {"date": times * 12, "terminated": ROWS < 0}
    assert (np.diff(read_log(frame).observations[:, 0]) > 0).all()
    try:
        named = read_log(frame, columns={"time": "date"})
    except InputError as error:
        named = str(error)
    assert "2024-03-31" in named if isinstance(named, str) else len(named) == 24


def test_a_workbook_keeps_its_durations_and_leaves_out_hidden_sheets(tmp_path):
    frame = pd.DataFrame(WALKS)[::-1]
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        for name in ("Stale", "Log"):
            frame.assign(step=0).to_excel(book, sheet_name=name, index=False)
        book.sheets["Stale"].sheet_state = "hidden"
        for cell, row in zip(book.sheets["Log"]["F"][1:], ROWS[::-1], strict=True):
            cell.value = timedelta(hours=2 + 12 * int(row % 3))
    log = read_log(tmp_path / "log.xlsx")
    assert log.observations[:, 0].tolist() == ROWS.tolist()
    assert any("'Stale'" in note for note in log.notes)


def test_partitions_are_read_in_their_order_each_with_its_own_types(tmp_path):
    (folder := tmp_path / "task=old/logs/task=new").mkdir(parents=True)
    for row in range(12):
        columns = {"episode": [0], "obs_0": [row], "action": [0], "terminated": [row == 11]}
        columns |= {"reward": [-1.5], "comment": ["x"]} if row else {"reward": [True]}
        pyarrow.parquet.write_table(pa.table(columns), folder / f"part-{row}.parquet")
    log = read_log(folder.parent)
    assert log.task_names == ("new",)
    assert log.next_observations[:, 0].tolist() == [*range(1, 12), 11]
    assert log.rewards.tolist() == [1] + [-1.5] * 11
    assert "'comment'" in log.notes[1]
    FRAME.to_parquet(tmp_path / "task=old/log.parquet")
    check(read_log(tmp_path / "task=old/log.parquet"))


def test_typed_columns_of_every_kind_are_read():
    identifiers = [uuid.UUID(int=int(n) * 2**120 + 255) for n in FRAME.episode]
    table = pa.table(FRAME).set_column(1, "episode", pa.array([e.bytes for e in identifiers]))
    check(read_log(table))
    check(read_log(pl.from_pandas(FRAME).cast({"action": pl.Enum(["up", "down"])})))
    decimals = read_log(bandit(action=[Decimal("1.000"), Decimal("0.000")], task=[1e15, 1e15 + 1]))
    assert decimals.actions.tolist() == [1, 0]
    assert decimals.task_names == ("1000000000000000", "1000000000000001")
    lists = {"obs": [[1, 2], [3, 4]], "next_obs": [None, [5, 6]], "terminated": [True, False]}
    log = read_log(lists | {"action": [0, 1], "reward": [0, 0]})
    assert log.next_observations.tolist() == [[1, 2], [5, 6]]
    images = np.arange(12.0).reshape(2, 2, 3).transpose(0, 2, 1)
    turned = pa.FixedShapeTensorArray.from_numpy_ndarray(images)
    table = pa.table({"obs": turned, "action": [0, 1], "reward": [0, 0], "terminated": [1, 1]})
    assert read_log(table).observations.tolist() == images.tolist()
    with pytest.raises(InputError, match="several columns that could be 'reward'"):
        read_log(pd.concat([FRAME, FRAME.reward], axis=1))


def test_d4rls_arrays_are_read_by_their_names(tmp_path):
    with h5py.File(tmp_path / "hopper.hdf5", "w") as file:
        file["observations"], file["actions"] = np.eye(4), np.linspace(-1, 1, 8).reshape(4, 2)
        file["rewards"], file["terminals"] = np.arange(4.0), [False, True, False, False]
        file["timeouts"], file["infos/qpos"] = [False, False, False, True], np.zeros((4, 6))
    log = read_log(tmp_path / "hopper.hdf5")
    assert log.next_observations.argmax(1).tolist() == [1, 1, 3]
    assert (log.layout.box.size, log.episode_returns()[1].tolist()) == (2, [1, 5])


def test_a_new_category_stops_neither_a_log_nor_a_policys_input(tmp_path):
    columns = {"obs": ["road"], "categorical": ["road"]}
    layout = read_log(bandit(road=["dry", "wet"]), columns=columns).layout
    log = read_log(bandit(road=["dry", "icy", "wet"]), layout=layout)
    assert log.observations.tolist() == [[1, 0], [0, 0], [0, 1]]
    assert any("the sources lacked 'icy'. In 1 of 3 rows" in note for note in log.notes)
    write_log(tmp_path / "copy.csv", log)
    assert read_log(tmp_path / "copy.csv", layout=layout).observations[1].tolist() == [0, 0]
    assert read_states({"road": ["icy", "wet"]}, layout).cells["road"].tolist() == ["icy", "wet"]
    with pytest.warns(UserWarning, match="'icy', which the sources lacked"):
        assert layout.encode({"road": ["icy", "wet"]}).tolist() == [[0, 0], [0, 1]]
    with pytest.raises(InputError, match="most rows have categories that the sources lacked"):
        read_log(bandit(road=["sec", "mouillé"] * 20), layout=layout)


class Unsorted(gymnasium.Env):
    observation_space = spaces.Dict(
        [("x", spaces.Box(0, 9)), ("obs", spaces.Dict(x=spaces.Discrete(2)))]
    )
    action_space = spaces.Discrete(2)


def test_a_dict_is_joined_as_the_flattened_log_had_it():
    seen = {"x": np.float32([7]), "obs": {"x": 1}}
    layout = layout_for_env(Unsorted(), Layout.plain((3,), 2))
    flat = spaces.flatten(Unsorted.observation_space, seen).tolist()
    assert layout.encode_one(seen).tolist() == flat == [7, 0, 1]
    assert layout.encode({"x": [[7]], "obs": {"x": [1]}}).tolist() == [flat]
