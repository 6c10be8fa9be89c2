"""A run's ledgers and journals. Each rank writes to its own, and reads those of all."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from mtrl.access.journal import Record
from mtrl.access.meter import Meter
from mtrl.core import ranks
from mtrl.core.atomic import append
from mtrl.runs.journal import JOURNALS, JournalFile
from mtrl.runs.ledger import LEDGER, Ledger

Opened = TypeVar("Opened")


@dataclass(frozen=True)
class Journals:
    """One journal of every rank. New answers go to this rank's, the `writable` one."""

    files: Sequence[JournalFile]
    writable: JournalFile

    @property
    def warnings(self) -> list[str]:
        return [text for each in self.files for text in each.warnings]

    def recall(self, key: str) -> Record | None:
        records = (each.recall(key) for each in self.files)
        return next((record for record in records if record is not None), None)

    def remember(self, key: str, compute: Callable[[], Record]) -> Record:
        known = self.recall(key)
        return self.writable.remember(key, compute) if known is None else known


class Books:
    """Adds the earlier calls in `folder` to `meter`, and has it write each later one there.

    Rank 0 keeps its files in the folder itself, and rank N in `ranks/N` until the run finishes.

    Args:
        earlier: The most ranks that the run has had so far, which is 0 for a new one.

    Attributes:
        complete: Whether every earlier call is known.
    """

    def __init__(self, meter: Meter, folder: Path, earlier: int) -> None:
        others = (folder / "ranks" / str(n) for n in range(1, max(earlier, ranks.size())))
        self._meter = meter
        self._places = [folder, *others]
        self._ledgers = _leader_first(
            lambda: [Ledger(place, resumed=n < earlier) for n, place in enumerate(self._places)]
        )
        self.complete = all(each.complete for each in self._ledgers)
        self._earlier = sum((each.calls for each in self._ledgers), Counter[int]())
        meter.record = partial(self._ledgers[ranks.rank()].record, meter)
        meter.record(meter.calls)  # The simulator is checked before the run claims its folder.
        meter.calls.update(self._earlier)

    def journal(self, name: str) -> Journals:
        # Rank 0 has mended a journal that was too short.
        sizes = [0 if ranks.rank() else each.sizes[name] for each in self._ledgers]
        paths = [place / name for place in self._places]
        files = _leader_first(lambda: list(map(JournalFile, paths, sizes)))
        return Journals(files, files[ranks.rank()])

    def calls(self) -> Counter[int]:
        """How many each task has had, from all ranks."""
        return sum(ranks.gathered(lambda: self._meter.calls - self._earlier), self._earlier)

    def merge(self) -> None:
        """Put all answers of the targets into the folder's own journal."""
        merged, *others = (place / JOURNALS[0] for place in self._places)
        for path in filter(Path.exists, others):
            with path.open("rb") as file:
                while chunk := file.read(1 << 26):
                    append(merged, chunk, sync=True)

    def discard(self) -> None:
        """Delete what a finished run does not keep."""
        paths = {place / name for place in self._places for name in (*JOURNALS, LEDGER)}
        for path in paths - {self._places[0] / JOURNALS[0]}:
            path.unlink(missing_ok=True)
        for place in (*self._places[1:], self._places[0] / "ranks"):
            with suppress(OSError):  # It holds what was left of a damaged journal.
                place.rmdir()


def _leader_first(opening: Callable[[], Opened]) -> Opened:
    """Opening mends what a kill has left, so rank 0 does it alone, and no rank writes meanwhile."""
    if ranks.rank():
        ranks.meet()
    opened = opening()
    if not ranks.rank():
        ranks.meet()
    ranks.meet()
    return opened
