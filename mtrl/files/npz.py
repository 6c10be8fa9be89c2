"""Read .npz files without unpickling, and without trusting the sizes that they claim."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mtrl.core.errors import InputError, check_memory
from mtrl.files.limits import MAX_COLUMNS, check_count, check_file, check_size

READABLE_KINDS = "biufUS"  # Booleans, integers, floats and text
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class ArrayHeader:
    """What an archive says about one array, and how many bytes it holds for it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    stored_bytes: int

    @property
    def num_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Npz:
    """An archive whose `headers` are known before any array is unpacked."""

    def __init__(self, path: str | Path) -> None:
        self.path = check_file(path)
        with self.path.open("rb") as file:
            if file.read(2) != b"PK":
                raise InputError(
                    f"{self.path} is not an .npz archive. Write it with "
                    "numpy.savez(path, name=array, ...)."
                )
        with self._open() as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            check_count(self.path, "arrays", len(members), MAX_COLUMNS)
            self.headers = {member.filename[:-4]: _header(archive, member) for member in members}
        if not members:
            raise InputError(f"{self.path} holds no NumPy arrays. Write it with numpy.savez.")
        if len(self.headers) < len(members):
            raise InputError(f"{self.path} holds two arrays of the same name.")

    def read(self, names: Iterable[str], working_bytes: int = 0) -> dict[str, np.ndarray]:
        """Unpack `names`, if they fit in memory beside `working_bytes` for each of their values."""
        headers = {name: self.headers[name] for name in names}
        for name, header in headers.items():
            what = f"{self.path}: the array {name!r} of shape {list(header.shape)}"
            if header.dtype.hasobject:
                raise InputError(
                    f"{what} holds pickled Python objects, which are never loaded. Save numbers "
                    "or text: array.astype(float) or array.astype(str)."
                )
            if header.dtype.kind not in READABLE_KINDS:
                raise InputError(f"{what} has type {header.dtype}; it must be numbers or text.")
            check_size(what, header.num_bytes)
            if header.num_bytes > header.stored_bytes:
                raise InputError(f"{what} is truncated. Copy or write the file again.")
        size = sum(header.num_bytes for header in headers.values())
        values = sum(math.prod(header.shape) for header in headers.values())
        check_size(f"{self.path}, unpacked,", size)
        check_memory(f"Reading {self.path}", size + working_bytes * values, "Use a smaller file.")
        arrays = {}
        with self._open() as archive:
            for name in headers:
                with archive.open(f"{name}.npy") as file:
                    arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
        return arrays

    @contextmanager
    def _open(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(
                f"{self.path} is truncated or damaged ({error}). Copy or write it again."
            ) from error


def _header(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> ArrayHeader:
    with archive.open(member) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        return ArrayHeader(shape, dtype, member.file_size - file.tell())
