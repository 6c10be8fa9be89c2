import io
import zipfile
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtrl.core.errors import InputError
from mtrl.files import Layout, read_log
from mtrl.files.npz import Npz

ARRAYS = {
    "obs": np.arange(12, dtype=np.uint8).reshape(3, 2, 2),
    "action": np.array([0.0, 2.0, 1.0]),
    "reward": np.array([[1.0], [2.0], [3.0]]),
    "next_obs": np.ones((3, 2, 2)),
    "terminated": np.array([False, False, True]),
    "task": np.array([b"b", b"a", b"b"]),
}


def test_a_log_keeps_its_shape_and_never_opens_arrays_that_it_ignores(tmp_path):
    np.savez_compressed(tmp_path / "log.npz", **ARRAYS, infos=np.array([{}, {}, {}]))
    log = read_log(tmp_path / "log.npz")
    assert log.layout == Layout.plain((2, 2), 3)
    assert log.observations.tolist() == ARRAYS["obs"].tolist()
    assert (log.task_names, log.tasks.tolist()) == (("a", "b"), [1, 0, 1])
    assert (log.actions.tolist(), log.rewards.tolist()) == ([0, 2, 1], [1, 2, 3])
    assert "ignored the arrays 'infos'" in log.notes[0]


def test_arrays_may_have_the_users_names(tmp_path):
    names = {"obs": "s", "next_obs": "s2", "reward": "r"}
    np.savez(tmp_path / "log.npz", **{names.get(key, key): a for key, a in ARRAYS.items()})
    log = read_log(tmp_path / "log.npz", columns=names)
    assert log.observations.tolist() == ARRAYS["obs"].tolist()
    assert log.next_observations.tolist() == ARRAYS["next_obs"].tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"task": np.array(["a", None, 1], object)}, "pickled"),
        ({"reward": np.array([1, np.nan, 3])}, "index 1, array 'reward'"),
        ({"reward": np.ones((3, 2))}, "single value"),
        ({"reward": np.ones(3, complex)}, "complex"),
        ({"reward": np.array(["a", "b", "c"])}, "index 0, array 'reward'.*must be a number"),
        ({"reward": np.array(1.0)}, "at least one row"),
        ({"action": np.zeros(2)}, "equally long"),
        ({"action": np.array([0, 0.5, 1])}, "index 1, array 'action'"),
        ({"next_obs": np.ones((3, 5))}, r"must have shape \[2, 2\]"),
        ({"obs": np.ones((3, 0)), "next_obs": np.ones((3, 0))}, "at least one row"),
    ],
)
def test_bad_arrays_are_named(tmp_path, change, message):
    np.savez(tmp_path / "log.npz", **ARRAYS | change)
    with pytest.raises(InputError, match=message):
        read_log(tmp_path / "log.npz")


@pytest.mark.parametrize(("rows", "message"), [(10**13, "the limit is 64 GiB"), (99, "truncated")])
def test_a_claimed_size_is_checked_before_allocating(tmp_path, rows, message):
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (rows,)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match=message):
        Npz(tmp_path / "x.npz").read(["x"])


def test_a_compressed_file_is_measured_unpacked(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "x.npz", x=np.zeros(10**5))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**5))
    with pytest.raises(InputError, match="of memory"):
        Npz(tmp_path / "x.npz").read(["x"])


def test_other_files_are_refused(tmp_path):
    np.save(tmp_path / "single.npy", np.zeros(3))
    for name, message in [("single.npy", "not an .npz"), ("no", "not exist"), ("", "regular")]:
        with pytest.raises(InputError, match=message):
            Npz(tmp_path / name)


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_damage_is_reported_or_harmless(tmp_path_factory, where, flip, cut):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, x=np.arange(50))
    data = bytearray(buffer.getvalue())
    place = int(where * len(data))
    data[place] ^= flip
    path = tmp_path_factory.mktemp("damage") / "x.npz"
    path.write_bytes(data[:place] if cut else data)
    try:
        archive = Npz(path)
        arrays = archive.read(archive.headers)
    except InputError:
        return
    assert not cut
    assert arrays["x"].tolist() == list(range(50))
