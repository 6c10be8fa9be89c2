"""Parquet files, JSON lines, data frames, and files of arrays, as tables."""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from mtrl.core.errors import InputError, check_memory
from mtrl.files.arrow import column_of
from mtrl.files.layout import Layout
from mtrl.files.limits import MAX_ROW_BYTES, readable
from mtrl.files.npz import READABLE_KINDS, Npz
from mtrl.files.table import Part, Table

LAYOUT_ARRAY = "mtrl_layout"
# What Hive's partitions call a missing value.
_NULL = "__HIVE_DEFAULT_PARTITION__"


def parquet_table(path: Path, files: list[Path]) -> Table:
    """The `files`, which get further columns from folders below `path` such as `task=north`."""
    parts = []
    for file in files:
        with readable(file, pa.ArrowException), pyarrow.parquet.ParquetFile(file) as opened:
            groups = map(opened.metadata.row_group, range(opened.num_row_groups))
            size = sum(group.total_byte_size for group in groups)
            check_memory(f"Reading {file}", 2 * size, "Use fewer rows or columns.")
            part = Part(file, opened.read())
        folders = (name.partition("=") for name in file.relative_to(path).parent.parts)
        keys = {unquote(key): unquote(value) for key, equals, value in folders if equals}
        new = {
            key: "" if each == _NULL else each for key, each in keys.items() if not part.find(key)
        }
        parts.append(part.labelled(new))
    return Table(path, parts)


def json_table(path: Path, content: bytes) -> Table:
    """One object on each line. The entries of an inner one become columns such as `obs.speed`."""
    with readable(f"{path}, which must have one JSON object on each line,", pa.ArrowException):
        options = pyarrow.json.ReadOptions(block_size=MAX_ROW_BYTES)
        data = pyarrow.json.read_json(pa.BufferReader(content), options)
    return Table(path, [Part(path, data.flatten())])


def frame_table(
    frame: Any, name: Path | str = "The data frame", layout: Layout | None = None
) -> Table:
    """A data frame of pandas with its named index, one of Polars or Arrow, or a dict of columns."""
    with readable(name, pa.ArrowException, TypeError, ValueError):
        if hasattr(frame, "items"):
            index = getattr(frame, "index", None)
            levels = [each for each in getattr(index, "names", ()) if each and each not in frame]
            columns = [(level, frame.index.get_level_values(level)) for level in levels]
            columns += frame.items()
            names = [str(key) for key, _ in columns]
            frame = pa.table([column_of(cells) for _, cells in columns], names=names)
        return Table(name, [Part(name, pa.table(frame))], layout=layout)


def npz_table(path: Path) -> Table:
    """Its arrays, beside which `write_log` saves the layout."""
    archive, layout = Npz(path), None
    wanted, faults = _columns(path, archive.headers)
    arrays = archive.read(wanted, working_bytes=5)
    if LAYOUT_ARRAY in archive.headers:
        text = str(archive.read([LAYOUT_ARRAY])[LAYOUT_ARRAY])
        try:
            layout = Layout.from_json(text)
        except InputError as error:
            raise InputError(f"{path}, array {LAYOUT_ARRAY!r}: {error}") from error
        # A file whose layout does not list its actions counts them from 0.
        listed = any(map(json.loads(text).get, ("action_values", "action_names")))
        if not listed and "action" in arrays and arrays["action"].dtype.kind == "i":
            arrays["action"] = arrays["action"].astype(np.int64) + layout.first_action
    return _arrays_table(path, arrays, faults, layout)


def hdf5_table(path: Path) -> Table:
    """Its datasets by their paths, as D4RL has them."""
    try:
        import h5py
    except ImportError:
        raise InputError("HDF5 files need h5py: pip install 'mtrl-linear-mdp[hdf5]'") from None
    with readable(path, KeyError, RuntimeError, ValueError), h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        datasets = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
        for name, dataset in datasets.items():
            if dataset.external or dataset.is_virtual:
                raise InputError(f"{path}: the array {name!r} is stored in another file.")
        texts = {name for name, each in datasets.items() if h5py.check_string_dtype(each.dtype)}
        wanted, faults = _columns(path, datasets, texts)
        size = sum(datasets[name].nbytes for name in wanted)
        check_memory(f"Reading {path}", 3 * size, "Use a smaller file.")
        return _arrays_table(path, {name: datasets[name][()] for name in wanted}, faults)


def _columns(
    path: Path, arrays: Mapping[str, Any], texts: Collection[str] = ()
) -> tuple[list[str], dict[str, str]]:
    """Those of the `arrays` that have an entry for each row, and why each other one has not."""
    arrays = {name: each for name, each in arrays.items() if name != LAYOUT_ARRAY}
    # Metadata, such as a network's weights, may lie in groups beside the rows.
    top = [each for name, each in arrays.items() if "/" not in name] or arrays.values()
    lengths = Counter(each.shape[0] for each in top if each.shape and all(each.shape))
    rows = max(lengths, key=lambda length: (lengths[length], length), default=0)
    faults = {}
    for name, array in arrays.items():
        what = f"{path}: the array {name!r} of shape {list(array.shape or ())}"
        if array.dtype.hasobject and name not in texts:
            faults[name] = (
                f"{what} holds pickled Python objects, which are never loaded. Save numbers or "
                "text: array.astype(float) or array.astype(str)."
            )
        elif array.dtype.kind not in READABLE_KINDS and name not in texts:
            faults[name] = f"{what} has type {array.dtype}; it must be numbers or text."
        elif not array.shape or not all(array.shape):
            faults[name] = f"{what} must have one entry for each row, and at least one row."
        elif array.shape[0] != rows:
            faults[name] = f"{what} must be equally long as the others, which have {rows:,} rows."
    return [name for name in arrays if name not in faults], faults


def _arrays_table(
    path: Path,
    arrays: Mapping[str, np.ndarray],
    faults: Mapping[str, str],
    layout: Layout | None = None,
) -> Table:
    if not arrays:
        raise InputError(next(iter(faults.values()), f"{path} holds no arrays."))
    rows = len(next(iter(arrays.values())))
    columns = {name: column_of(each) for name, each in arrays.items()}
    data = pa.table(columns | dict.fromkeys(faults, pa.nulls(rows)))
    return Table(path, [Part(path, data, noun="array", faults=faults)], layout=layout)
