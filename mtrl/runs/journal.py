"""An append-only record of a target's answers, so that none is paid for twice."""

import itertools
import mmap
import os
import re
import shutil
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import safetensors.numpy
import safetensors.torch

from mtrl.access.journal import Record
from mtrl.core.atomic import append, replacing

# The targets' queries, which a finished run keeps, and the steps of rollouts, which it does not.
ROLLOUTS = "rollouts.bin"
JOURNALS = ("journal.bin", ROLLOUTS)
# Each entry: the lengths of its key and of its safetensors payload, their CRC-32, then both.
_HEADER = struct.Struct("<IQI")
# Where an entry may begin: both lengths are far below their fields' range, and a key is text.
_START = re.compile(rb"(?=(?!\0\0)..\0\0.{5}\0\0\0.{4}(?:[ -~]|\Z))", re.DOTALL)
# An answer that took this many seconds is worth waiting for the disk.
_SLOW = 0.05


class JournalFile:
    """Opens a journal, which its first entry creates.

    A last entry that a kill cut short is dropped. After any other damage, the file is kept under
    another name, and the journal goes on with every entry that is intact. A journal that has
    lost some of the bytes that are known to have been `written` is damaged too.
    """

    def __init__(self, path: Path, written: int = 0) -> None:
        self._path = path
        self._places: dict[str, tuple[int, int]] = {}
        entries = []
        end = 0
        damaged = False
        if path.exists() and path.stat().st_size:
            with path.open("rb") as f, mmap.mmap(f.fileno(), 0, access=mmap.ACCESS_READ) as data:
                entries = list(_intact(data))
                for key, start, stop, length in entries:
                    end += stop - start
                    self._places[key] = (end - length, length)
                    damaged |= stop != end
                damaged |= not _cut_short(data, end)
        if damaged or end < written:
            append(path, b"")  # It may be missing.
            names = (path.with_suffix(f".damaged-{number}") for number in itertools.count(1))
            with path.open("rb") as old, replacing(next(n for n in names if not n.exists())) as new:
                shutil.copyfileobj(old, new)
            with replacing(path) as new, path.open("rb") as old:
                for _, start, stop, _ in entries:
                    old.seek(start)
                    new.write(old.read(stop - start))
        elif path.exists():
            os.truncate(path, end)

    @property
    def warnings(self) -> list[str]:
        """One for each time that this journal was found damaged."""
        return [
            f"The journal {self._path.name} was damaged, and what was left is kept as {copy.name}. "
            "Its intact answers are used, and the others are asked for again."
            for copy in sorted(self._path.parent.glob(f"{self._path.stem}.damaged-*"))
        ]

    def recall(self, key: str) -> Record | None:
        """What was recorded under `key` before this journal was opened."""
        if key not in self._places:
            return None
        start, length = self._places[key]
        with self._path.open("rb") as file:
            file.seek(start)
            return safetensors.torch.load(file.read(length))

    def remember(self, key: str, compute: Callable[[], Record]) -> Record:
        """The recorded answers under `key`, or else those of `compute`, which are then recorded."""
        if (known := self.recall(key)) is not None:
            return known
        began = time.monotonic()
        record = compute()
        slow = time.monotonic() - began > _SLOW
        # Torch's aligned copies of many small images would fragment the heap.
        arrays = {name: each.numpy(force=True).copy() for name, each in record.items()}
        payload = safetensors.numpy.save(arrays)
        name = key.encode()
        header = _HEADER.pack(len(name), len(payload), zlib.crc32(name + payload))
        append(self._path, header + name + payload, sync=slow)
        return record


def _intact(data: mmap.mmap) -> Iterator[tuple[str, int, int, int]]:
    """The key, start, end and payload length of each entry whose checksum holds."""
    position = 0
    while match := _START.search(data, position):
        start = match.start()
        position = start + 1
        key_length, length, checksum = _HEADER.unpack_from(data, start)
        body = start + _HEADER.size
        end = body + key_length + length
        # A payload is 8 bytes of length and then JSON, which rules out most false starts cheaply.
        plausible = length > 8 and end <= len(data) and data[end - length + 8] == ord("{")
        if plausible and zlib.crc32(data[body:end]) == checksum:
            yield data[body : body + key_length].decode(), start, end, length
            position = end


def _cut_short(data: mmap.mmap, start: int) -> bool:
    """Whether all that follows `start` is the first part of one entry, or nothing."""
    body = start + _HEADER.size
    if body > len(data):
        return True
    key_length, length, checksum = _HEADER.unpack_from(data, start)
    short = body + key_length + length > len(data) and zlib.crc32(data[body:]) != checksum
    return short and _START.match(data, start) is not None
