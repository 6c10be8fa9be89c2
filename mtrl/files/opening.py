"""Opens a log in any of the forms in which people keep one, as a `Table`."""

import glob
import lzma
import os
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from mtrl.core.errors import InputError
from mtrl.files.arrow_table import frame_table, parquet_table
from mtrl.files.csv_table import CsvTable
from mtrl.files.joined_table import JoinedTable
from mtrl.files.limits import MAX_FILES, MAX_PACKED_BYTES, check_count, check_file, readable
from mtrl.files.minari_table import is_minari, minari_table
from mtrl.files.names import natural_order
from mtrl.files.npz_table import NpzTable
from mtrl.files.table import Table
from mtrl.files.workbook import WORKBOOKS, workbook_table

_PARQUET = (".parquet", ".pq")
_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4", ".xz", ".zip")
_KNOWN = (".csv", ".tsv", ".npz", *_PARQUET, *_COMPRESSED, *WORKBOOKS)


def open_table(source: Any, is_expected: Callable[[str], bool]) -> Table:
    """The table of a file, a folder, a pattern, a list of those, or a data frame.

    `is_expected` says whether a name is that of a wanted column, which tells a header from a title.
    """
    if hasattr(source, "__arrow_c_stream__") or isinstance(source, dict):
        return frame_table(source)
    paths = _datasets(source)
    tables = [_table(path, is_expected) for path in paths]
    if len(tables) == 1:
        return tables[0]
    names = [_stem(path) for path in paths]
    if len(set(names)) < len(names):
        root = os.path.commonpath([path.resolve() for path in paths])
        names = [path.resolve().relative_to(root).as_posix() for path in paths]
    label = (
        f"{paths[0]} (and {len(paths) - 1} more)" if isinstance(source, list | tuple) else source
    )
    return JoinedTable(label, tables, names, "file")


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
        if path.is_dir() and (is_minari(path) or any(path.glob("*=*/**/*.parquet"))):
            return [path]
        if path.is_dir():
            found = _visible([*map(str, path.iterdir())])
            found = [each for each in found if each.suffix.lower() in _KNOWN or is_minari(each)]
        elif not path.exists() and glob.has_magic(str(path)):
            found = _visible(glob.glob(str(path), recursive=True))  # noqa: PTH207
        else:
            return [check_file(path)]
    if not found:
        raise InputError(f"{source} has no logs (looked from {Path.cwd()}).")
    check_count(path, "files", len(found), MAX_FILES)
    return [each if is_minari(each) else check_file(each) for each in found]


def _visible(paths: Sequence[str]) -> list[Path]:
    """In their natural order, without hidden files and the lock files of spreadsheets."""
    return [p for p in map(Path, natural_order(paths)) if not p.name.startswith((".", "~$", "_"))]


def _stem(path: Path) -> str:
    while path.suffix.lower() in _KNOWN:
        path = path.with_suffix("")
    return path.name


def _table(path: Path, is_expected: Callable[[str], bool]) -> Table:
    suffix = path.suffix.lower()
    if is_minari(path):
        return minari_table(path)
    if path.is_dir() or suffix in _PARQUET:
        return parquet_table(path)
    if suffix == ".npz":
        return NpzTable(path)
    if suffix in WORKBOOKS:
        return workbook_table(path, is_expected)
    if suffix in (".xz", ".zip"):  # Arrow streams all the other kinds.
        return CsvTable(path, partial(pa.BufferReader, _unpacked(path)), is_expected)
    codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}.get(suffix)
    return CsvTable(path, partial(pa.input_stream, str(path), codec), is_expected)


def _unpacked(path: Path) -> bytes:
    with readable(path, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile):
        file: IO[bytes]
        if path.suffix.lower() == ".xz":
            file = lzma.open(path)  # noqa: SIM115
        else:
            with zipfile.ZipFile(path) as archive:
                members = _visible([name for name in archive.namelist() if name[-1] != "/"])
                if len(members) != 1:
                    raise InputError(f"{path} holds {len(members)} files. Unpack it to a folder.")
                file = archive.open(members[0].as_posix())
        with file:
            content = file.read(MAX_PACKED_BYTES + 1)
    if len(content) > MAX_PACKED_BYTES:
        raise InputError(f"{path} holds over {MAX_PACKED_BYTES >> 20} MiB. Unpack it, or use gzip.")
    return content
