"""Keeps a meter's count in the run folder, so that it spans a run and its resumptions."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from mtrl.access.meter import Meter
from mtrl.core.atomic import append
from mtrl.runs.journal import JOURNALS

LEDGER = "calls.log"
# A task, a number of calls to it, and the size of each journal just before those.
_ENTRY = re.compile(b" ".join([rb"(\d{1,30})"] * (2 + len(JOURNALS))))


class Ledger:
    """The count of calls in a `folder`.

    Attributes:
        calls: The earlier ones, by task.
        complete: Whether every earlier call is known. A line that is no entry says that it is not.
        sizes: How many bytes each journal had at the last of the earlier calls.
    """

    def __init__(self, folder: Path, resumed: bool) -> None:
        self._folder = folder
        path = folder / LEDGER
        folder.mkdir(parents=True, exist_ok=True)
        append(path, b"unknown\n" if resumed and not path.exists() else b"")
        *lines, rest = path.read_bytes().split(b"\n")
        if re.fullmatch(rb"[\d ]*", rest):  # A line that was cut short precedes no call.
            os.truncate(path, path.stat().st_size - len(rest))
        else:
            lines.append(rest)
            append(path, b"\n")
        entries = [_ENTRY.fullmatch(line) for line in lines]
        self.complete = all(entries)
        self.calls = Counter[int]()
        self.sizes = dict.fromkeys(JOURNALS, 0)
        for entry in filter(None, entries):
            task, count, *sizes = map(int, entry.groups())
            self.calls[task] += count
            self.sizes = dict(zip(JOURNALS, sizes, strict=True))

    def record(self, meter: Meter, calls: Mapping[int, int]) -> None:
        """Note `calls` that `meter` is about to count."""
        journals = (self._folder / name for name in JOURNALS)
        sizes = " ".join(str(each.stat().st_size if each.exists() else 0) for each in journals)
        limited = meter.limit is not None and any(task in meter.targets for task in calls)
        lines = "".join(f"{task} {count} {sizes}\n" for task, count in calls.items())
        append(self._folder / LEDGER, lines.encode(), sync=limited)
