"""Every form in which a log is kept gives what its CSV file gives."""

import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from gymnasium import spaces

from mtrl.core.errors import InputError
from mtrl.files import opening, read_log, workbook

FRAME = pd.DataFrame(
    {
        "task": ["Bern"] * 3 + ["Zürich"] * 2,
        "episode": [1, 1, 2, 1, 1],
        "obs_0": [0.5, 1.234, -2, 3, 4],
        "action": ["up", "down", "up", "up", "down"],
        "reward": [1, 2.5, 3, 4, 5],
        "terminated": [False, True, True, False, True],
    }
)
TEXT = FRAME.to_csv(index=False).encode()


def check(log):
    assert (log.task_names, log.tasks.tolist()) == (("Bern", "Zürich"), [0, 0, 0, 1, 1])
    assert log.observations[:, 0].tolist() == pytest.approx([0.5, 1.234, -2, 3, 4])
    assert log.next_observations[:, 0].tolist() == pytest.approx([1.234, 1.234, -2, 4, 4])
    assert log.layout.name_actions(log.actions).tolist() == FRAME.action.tolist()
    assert log.episode_returns()[1].tolist() == [3.5, 3, 9]


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("export/log.csv", TEXT)
        archive.writestr("__MACOSX/._log.csv", "junk")


def streamed(path):
    with pa.output_stream(path) as file:
        file.write(TEXT)


def with_title(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Read me": ["An export"]}).to_excel(book, sheet_name="About")
        FRAME.to_excel(book, sheet_name="Log", startrow=2, startcol=1)
        book.sheets["Log"]["A1"] = "Steps, by task"


def by_sheet(path):
    with pd.ExcelWriter(path) as book:
        for name, rows in FRAME.groupby("task"):
            rows.drop(columns="task").to_excel(book, sheet_name=name, index=False)


def by_file(path):
    path.mkdir()
    (path / "README.md").write_text("Not a log.")
    own = FRAME.drop(columns="task")
    own[:3].to_csv(path / "Bern.csv.gz", sep=";", decimal=",", float_format="%.4f")
    own[3:][own.columns[::-1]].rename(columns=str.title).to_parquet(path / "Zürich.parquet")


WRITERS = {
    "log.parquet": FRAME.to_parquet,
    "texts.parquet": FRAME.astype(str).astype({"action": "category"}).to_parquet,
    "LOG.CSV.GZ": lambda path: path.write_bytes(gzip.compress(TEXT)),
    "log.csv.xz": lambda path: path.write_bytes(lzma.compress(TEXT)),
    "log.csv.bz2": streamed,
    "log.csv.zst": streamed,
    "log.zip": zipped,
    "title.xlsx": with_title,
    "sheets.xlsx": by_sheet,
    "folder": by_file,
    "partitions": lambda path: FRAME.to_parquet(path, partition_cols=["task"]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_form_reads_alike(tmp_path, name):
    WRITERS[name](tmp_path / name)
    check(read_log(tmp_path / name))


@pytest.mark.parametrize(
    "frame", [FRAME.assign(remark=[1, "a", None, 2.5, "b"]), pa.table(FRAME), FRAME.to_dict("list")]
)
def test_a_data_frame_needs_no_file(frame):
    check(read_log(frame))


def test_a_pattern_or_a_list_joins_files_whose_episodes_each_count_from_the_start(tmp_path):
    paths = [tmp_path / f"day {day}.csv" for day in (2, 10)]
    FRAME[:2].to_csv(paths[0])
    FRAME[2:].assign(episode=1).to_csv(paths[1])
    for source in (tmp_path / "day*.csv", paths):
        check(read_log(source))
    FRAME[2:].assign(reward=[3, "x", 5]).to_csv(paths[1])
    with pytest.raises(InputError, match=r"day 10\.csv, row 3, column 'reward'"):
        read_log(paths)
    FRAME[2:].drop(columns="terminated").to_csv(paths[1])
    with pytest.raises(InputError, match=r"day 10\.csv has no column 'terminated'"):
        read_log(paths)
    with pytest.raises(InputError, match="has no logs"):
        read_log(tmp_path / "week*.csv")


def test_files_of_one_name_are_tasks_of_their_own(tmp_path):
    for site in "ab":
        (tmp_path / site / "logs").mkdir(parents=True)
        FRAME[:3].drop(columns="task").to_csv(tmp_path / site / "logs/log.csv")
    assert read_log(tmp_path / "**/log.csv").task_names == ("a/logs/log.csv", "b/logs/log.csv")


def test_single_decisions_need_no_episodes():
    log = read_log({"obs": np.eye(2), "action": [0, 1], "reward": [0, 1], "terminated": [1, 1]})
    assert log.observations.tolist() == [[1, 0], [0, 1]]


def test_a_column_of_lists_is_an_observation():
    frame = {"observations": [[1, 2], [3, 4]], "actions": [0, 1], "rewards": [0, 1]}
    frame |= {"terminals": [False, True], "timeouts": [False, False]}
    assert read_log(frame).next_observations.tolist() == [[3, 4], [3, 4]]
    with pytest.raises(InputError, match="index 1, column 'observations': the list has 1 values"):
        read_log(frame | {"observations": [[1, 2], [3]]})


@pytest.mark.parametrize("name", ["a.parquet", "a.csv.gz", "a.csv.xz", "a.zip", "a.xlsx"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(TEXT)
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read_log(tmp_path / name)


def test_what_is_unpacked_whole_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "_COPIES", 10**15)
    monkeypatch.setattr(workbook, "MAX_WORKBOOK_BYTES", 20)
    for name, cause in (("log.zip", "of memory"), ("title.xlsx", "over 0 MiB")):
        WRITERS[name](tmp_path / name)
        with pytest.raises(InputError, match=cause):
            read_log(tmp_path / name)


def test_an_accent_far_down_a_windows_file_is_read(tmp_path):
    rows = "task,obs_0,action,reward,next_obs_0,terminated,note\n"
    rows += f"a,1,0,1,1,1,{'x' * 2000}\n" * 2500 + "é,1,0,1,1,1,\n"
    (tmp_path / "log.csv").write_bytes(rows.encode("cp1252"))
    assert read_log(tmp_path / "log.csv").task_names == ("a", "é")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_each_minari_dataset_of_a_folder_is_a_task(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = {"cell": np.array([0, 2, 1]), "speed": np.array([[0.5], [1.5], [2.5]], np.float32)}
    for name, prize in (("near-v0", 1.0), ("far-v0", 2.0)):
        flags = {"terminations": [False, True], "truncations": [False, False]}
        minari.create_dataset_from_buffers(
            name,
            [EpisodeBuffer(observations=seen, actions=[2, 1], rewards=[0, prize], **flags)],
            observation_space=spaces.Dict(cell=spaces.Discrete(3), speed=spaces.Box(0, 9)),
            action_space=spaces.Discrete(2, start=1),
        )
    log = read_log(tmp_path)
    assert (log.task_names, log.rewards.tolist()) == (("far-v0", "near-v0"), [0, 2, 0, 1])
    assert log.next_observations[:2].tolist() == [[0, 0, 1, 1.5], [0, 1, 0, 2.5]]
    assert log.actions.tolist() == [2, 1, 2, 1]
    assert len(read_log(tmp_path / "near-v0")) == 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_datasets_keep_their_spaces_and_actions_however_they_are_joined(
    tmp_path, monkeypatch
):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = {"cell": np.array([0, 1, 2]), "mission": ["go"] * 3}
    ends = {"terminations": [False, True], "truncations": [False, False]}
    for name in ("lab/north-v0", "lab/south-v0"):
        minari.create_dataset_from_buffers(
            name,
            [EpisodeBuffer(observations=seen, actions=np.array([1, 2]), rewards=[0, 1], **ends)],
            observation_space=spaces.Dict(cell=spaces.Discrete(3), mission=spaces.Text(5)),
            action_space=spaces.Discrete(2, start=1),
        )
    apart = read_log(str(tmp_path / "lab/*"))
    joined = read_log(tmp_path / "lab", columns={"ignore": ["file"]})
    assert (len(apart.task_names), len(joined.task_names)) == (2, 1)
    for log in (apart, joined):
        assert log.actions.tolist() == [1, 2, 1, 2]
        assert log.layout.columns == ["obs.cell{0..2}"]
        assert log.observations.argmax(1).tolist() == [0, 1, 0, 1]
    steps = {"episode": [0, 0], "action": [1, 2], "reward": [0, 1], "terminated": [False, True]}
    steps |= {"truncated": [False] * 2, "obs": np.eye(3)[:2], "next_obs": np.eye(3)[1:]}
    np.savez(tmp_path / "east.npz", **steps)
    with pytest.raises(InputError, match="has other spaces than"):
        read_log([tmp_path / "east.npz", tmp_path / "lab"])
