"""The one count of the calls that really reach a simulator, whatever they are for."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from mtrl.core.errors import InputError


class LimitError(InputError):
    """A call was refused, as it would have taken a target `excess` calls past its limit."""

    def __init__(self, message: str, excess: int = 1) -> None:
        super().__init__(message)
        self.excess = excess


class Meter:
    """Counts each call before it is made, so one that fails or is cut off counts too.

    An answer from a journal is no call. A live source's quick steps are counted several at a time,
    so a kill can leave the last few uncounted.

    Attributes:
        targets: The tasks to which `limit` applies, each on its own. All others are sources.
        calls: How many each task has had.
        record: Is told of each call as it is counted.
    """

    def __init__(self, targets: Sequence[int] = (), limit: int | None = None) -> None:
        self.targets, self.limit, self.calls = targets, limit, Counter[int]()
        self.record: Callable[[Mapping[int, int]], None] = lambda calls: None

    def charge(self, calls: Mapping[int, int]) -> None:
        """Count so many `calls` of each task, or refuse them all."""
        for task, count in calls.items():
            spent = self.calls[task]
            if self.limit is not None and task in self.targets and spent + count > self.limit:
                raise LimitError(
                    f"Target {self.targets.index(task)} has had {spent:,} calls, so {count:,} "
                    f"more would exceed target.limit={self.limit}.",
                    spent + count - self.limit,
                )
        self.record(calls)
        self.calls.update(calls)
