"""An episode's steps in a journal, as a series of records that each go on from the last."""

from collections.abc import Sequence

from mtrl.access.journal import Journal, Record
from mtrl.core.batches import as_bytes
from mtrl.core.experience import Experience, record_of, steps_of

_OBSERVED = ("observation", "entered")
# Observations of more numbers are journalled as bytes, where that loses nothing.
_WIDE = 512


def keep_steps(journal: Journal | None, name: str, steps: Sequence[Experience], kept: int) -> None:
    """Add those `steps` of the episode called `name` that follow the `kept` ones."""
    if journal and steps[kept:]:
        journal.remember(f"{name}/{kept}", lambda: _compact(record_of(steps[kept:])))


def recall_steps(journal: Journal | None, name: str) -> list[Experience]:
    """All that were kept of that episode."""
    steps: list[Experience] = []
    while journal and (record := journal.recall(f"{name}/{len(steps)}")):
        steps += steps_of(record | {column: record[column].float() for column in _OBSERVED})
    return steps


def _compact(record: Record) -> Record:
    wide = record[_OBSERVED[0]][0].numel() > _WIDE
    return record | {column: as_bytes(record[column]) for column in _OBSERVED if wide}
