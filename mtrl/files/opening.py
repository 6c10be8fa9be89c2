"""Opens a log in any of the forms in which people keep one, as a `Table`."""

import glob
import lzma
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from mtrl.core.errors import InputError, check_memory
from mtrl.files.csv_table import Expected, csv_table
from mtrl.files.limits import MAX_FILES, check_count, check_file, check_size, readable
from mtrl.files.minari_table import is_minari, minari_below, minari_table
from mtrl.files.names import natural_order
from mtrl.files.table import Table
from mtrl.files.typed_tables import frame_table, hdf5_table, json_table, npz_table, parquet_table
from mtrl.files.workbook import WORKBOOKS, workbook_table

_PARQUET = (".parquet", ".pq")
_HDF5 = (".hdf5", ".h5")
_JSON = (".jsonl", ".ndjson")
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_KNOWN = (".csv", ".tsv", ".npz", ".xz", ".zip", *_PARQUET, *_HDF5, *_JSON, *_CODECS, *WORKBOOKS)
# While a CSV file is parsed, each of its bytes is held about so often.
_COPIES = 5


def open_table(source: Any, is_expected: Expected) -> Table:
    """The table of a file, a folder, a pattern, a list of those, or a data frame."""
    if hasattr(source, "__arrow_c_stream__") or isinstance(source, dict):
        return frame_table(source)
    paths = _datasets(source)
    names = [_stem(path) for path in paths]
    if len(set(names)) < len(names):
        root = os.path.commonpath([path.resolve() for path in paths])
        names = [path.resolve().relative_to(root).as_posix() for path in paths]
    tables = {name: _table(path, is_expected) for name, path in zip(names, paths, strict=True)}
    listed = isinstance(source, list | tuple)
    return Table.join(
        f"{paths[0]} (and {len(paths) - 1} more)" if listed else source, tables, "file"
    )


def files_of(source: Any) -> list[Path]:
    """Every file that `open_table` reads of a `source` on disk."""
    found = (sorted(path.rglob("*")) if path.is_dir() else [path] for path in _datasets(source))
    return [path for paths in found for path in paths if path.is_file()]


def _datasets(source: Any) -> list[Path]:
    """Files, and the folders that a library reads as a whole."""
    if isinstance(source, list | tuple) and source:
        return list(dict.fromkeys(path for each in source for path in _datasets(each)))
    if not isinstance(source, str | Path):
        raise InputError(f"A file's path is {source!r:.80}; it must be text.")
    with readable(source):
        path = Path(source).expanduser()
        if path.is_dir() and (is_minari(path) or _partitions(path)):
            return [path]
        if path.is_dir():
            logs = (each for each in path.iterdir() if each.suffix.lower() in _KNOWN)
            found = _visible([*logs, *minari_below(path)])
        elif not path.exists() and glob.has_magic(str(path)):
            found = _matches(_visible(glob.glob(str(path), recursive=True)))  # noqa: PTH207
        else:
            return [check_file(path)]
    if not found:
        raise InputError(f"{source} has no logs (looked from {Path.cwd()}).")
    check_count(path, "files", len(found), MAX_FILES)
    return [each if is_minari(each) else check_file(each) for each in found]


def _matches(paths: list[Path]) -> list[Path]:
    """A pattern over Minari's folders also matches namespaces, and the files that describe them."""
    datasets = [d for path in paths for d in ([path] if is_minari(path) else minari_below(path))]
    return _visible(datasets) or paths


def _partitions(folder: Path) -> list[Path]:
    return _visible(f for f in folder.glob("*=*/**/*") if f.suffix.lower() in _PARQUET)


def _visible(paths: Iterable[Path | str]) -> list[Path]:
    """In their natural order, without hidden files and the lock files of spreadsheets."""
    ordered = map(Path, natural_order(map(str, paths)))
    return [path for path in ordered if not path.name.startswith((".", "~$", "_"))]


def _stem(path: Path) -> str:
    while path.suffix.lower() in _KNOWN:
        path = path.with_suffix("")
    return path.name


def _table(path: Path, is_expected: Expected) -> Table:
    suffix = path.suffix.lower()
    if is_minari(path):
        return minari_table(path)
    if path.is_dir() or suffix in _PARQUET:
        return parquet_table(path, _partitions(path) or [path])
    if suffix == ".npz":
        return npz_table(path)
    if suffix in _HDF5:
        return hdf5_table(path)
    if suffix in WORKBOOKS:
        return workbook_table(path, is_expected)
    if {*_JSON, ".json"} & {each.lower() for each in path.suffixes[-2:]} and suffix != ".csv":
        return json_table(path, _unpacked(path))
    if suffix in (".pkl", ".pickle"):
        raise InputError(f"{path} is a pickle, which is never loaded. Save it as .npz or .parquet.")
    return csv_table(path, _unpacked(path), is_expected)


def _unpacked(path: Path) -> bytes:
    chunks, size = [], 0
    damage = (EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
    with readable(path, *damage), _opened(path) as file:
        while chunk := file.read(2**24):
            chunks.append(chunk)
            size += len(chunk)
            check_size(f"{path}, unpacked,", size)
            check_memory(
                f"Reading {path}", _COPIES * size, "Use fewer rows or columns, or Parquet."
            )
    return b"".join(chunks)


def _opened(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".xz":
        return lzma.open(path)
    if suffix != ".zip":
        return pa.input_stream(str(path), _CODECS.get(suffix))
    with zipfile.ZipFile(path) as archive:
        members = _visible(name for name in archive.namelist() if name[-1] != "/")
        if len(members) != 1:
            raise InputError(f"{path} holds {len(members)} files. Unpack it to a folder.")
        return archive.open(members[0].as_posix())
