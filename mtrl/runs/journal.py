"""An append-only record of a target's answers, so that none is paid for twice."""

import os
import struct
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch

from mtrl.access.generative import Journal, Record
from mtrl.core.errors import InputError

# Each entry: the lengths of its key and of its safetensors payload, their CRC-32, then both.
_HEADER = struct.Struct("<IQI")
# An answer that took this many seconds is worth waiting for the disk.
_SLOW = 0.05


class JournalFile:
    """Opens a journal, which its first entry creates. An entry that a kill cut short is dropped."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._places: dict[str, tuple[int, int]] = {}
        if not path.exists():
            return
        size, end = path.stat().st_size, 0
        with path.open("r+b") as file:
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                key_length, length, checksum = _HEADER.unpack(header)
                start = end + _HEADER.size + key_length
                if not length or start + length > size:
                    break
                body = file.read(key_length + length)
                if zlib.crc32(body) != checksum:
                    break
                self._places[body[:key_length].decode()], end = (start, length), start + length
            file.truncate(end)

    def remember(self, key: str, compute: Callable[[], Record]) -> Record:
        """The recorded answers under `key`, or else those of `compute`, which are then recorded."""
        if key in self._places:
            start, length = self._places[key]
            with self._path.open("rb") as file:
                file.seek(start)
                return safetensors.torch.load(file.read(length))
        began = time.monotonic()
        record = compute()
        slow = time.monotonic() - began > _SLOW
        payload = safetensors.torch.save(
            {name: t.cpu().contiguous().clone() for name, t in record.items()}
        )
        name = key.encode()
        header = _HEADER.pack(len(name), len(payload), zlib.crc32(name + payload))
        try:
            with self._path.open("ab") as file:
                file.write(header + name + payload)
                file.flush()
                if slow:
                    os.fsync(file.fileno())
        except OSError as error:
            raise InputError(f"{self._path} cannot be written: {error.strerror}.") from None
        return record


@dataclass(frozen=True)
class Section:
    """The part of a journal that belongs to one method and budget."""

    journal: JournalFile
    name: str

    def remember(self, key: str, compute: Callable[[], Record]) -> Record:
        return self.journal.remember(f"{self.name}/{key}", compute)


class Replay:
    """Holds answers in memory and gives them again. New ones pass through `journal`, if any."""

    def __init__(self, journal: Journal | None) -> None:
        self._journal = journal
        self._records: dict[str, Record] = {}

    def remember(self, key: str, compute: Callable[[], Record]) -> Record:
        if key not in self._records:
            journal = self._journal
            self._records[key] = compute() if journal is None else journal.remember(key, compute)
        return self._records[key]
