"""How a learner and its targets meet, whether these are queried, played or only logged."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from mtrl.core.belief import TaskBelief, Typical
from mtrl.core.handover import Handover
from mtrl.core.protocols import DataSource


@dataclass(frozen=True)
class Snapshot:
    """What is known of one target after some of its budget.

    Attributes:
        spent: How many queries, episodes or logged rows the belief rests on.
        data: The transitions, unless they came from episodes.
        returns: That of each episode, if any were played.
        handover: What decided who played them, if the user's controller was there.
    """

    belief: TaskBelief
    spent: int
    data: DataSource | None = None
    returns: Sequence[float] | None = None
    handover: Handover | None = None


# For each target in turn, its snapshots. A caller that stops reading one pays for no more of it.
Paths = Iterable[Iterator[Snapshot]]


class Learns(Protocol):
    """The learner's side of `interact`."""

    @property
    def handover(self) -> Handover | None:
        """When the agent takes a target over from a controller. None is at once."""
        ...

    def after(self, episodes: int) -> "Learns":
        """The learner of a target that shows it so many `episodes` besides its budget."""
        ...

    def belief(self, seed: int = 0, typical: Typical = dict) -> Any:
        """The `TaskBelief` about a target of which nothing is known yet."""
        ...

    def described(self, descriptor: Tensor | None) -> "Learns":
        """The learner of a target about which the user knows these numbers `[p]`, if any."""
        ...

    def acquire(self, tasks: Any, stops: Sequence[int]) -> Paths:
        """Choose and make the queries of `Tasks`, with a snapshot after each of `stops`."""
        ...
