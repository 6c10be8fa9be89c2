"""Where a run's data comes from and how its policies are judged: a simulator, or files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import Tensor, nn

from mtrl.core.protocols import DataSource, Sampler
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.data import Tasks
from mtrl.evaluation import Score
from mtrl.files import Layout
from mtrl.methods.method import Solution
from mtrl.runs.journal import JournalFile


@dataclass(frozen=True)
class Solver:
    """A method of a run.

    Attributes:
        solve: Solves tasks within a budget, or data that is already there and no budget.
        cost: The queries of one task at a budget.
        one_by_one: Whether `solve` must be given a single task.
    """

    name: str
    solve: Callable[[Tasks | DataSource, int | None], list[Solution]]
    cost: Callable[[int], int]
    one_by_one: bool = False


@dataclass(frozen=True)
class Outcome:
    """One method's result on one target at one budget."""

    solution: Solution
    budget: int
    queries: int
    score: Score


class World(Protocol):
    """The tasks of a run.

    Attributes:
        budgets: The target budgets. Files have one, which is None.
        source_ids: Fingerprints of the source tasks, where they have any.
        target_ids: Likewise, one for each target.
        notes: What the user should be told before the run.
        inputs: A digest of each file that was read, by its config key.
    """

    spec: Spec
    layout: Layout
    num_sources: int
    budgets: Sequence[int | None]
    source_ids: Sequence[str | None]
    target_ids: Sequence[str | None]
    notes: Sequence[str]
    inputs: dict[str, str]

    def check_sampler(self, sampler: Sampler) -> None:
        """Refuse a target sampler that these tasks cannot serve."""
        ...

    def source_data(self) -> DataSource: ...

    def source_cost(self) -> int:
        """How many source queries a whole fit makes."""
        ...

    def source_queries(self) -> int:
        """How many it has made in this process."""
        ...

    def source_scores(self, levels: Sequence[QFunction]) -> list[Score]:
        """The scores of some source tasks under their Q-functions so far, if they can be known."""
        ...

    def judge_sources(self, policy_of: Callable[[int], Sequence[QFunction]]) -> list[Score]:
        """The scores of the same tasks, each under the Q-functions that `policy_of` gives it."""
        ...

    def attempt(
        self, solver: Solver, budget: int | None, journal: JournalFile | None
    ) -> list[Outcome]:
        """Solve and judge every target."""
        ...

    def evaluation_cost(self, policies: int, fits: int) -> int:
        """The most queries for judging `policies` on each target, and the sources `fits` times."""
        ...

    def evaluation_queries(self) -> int: ...

    def typical(self, level: int) -> Tensor:
        """Observations `[S, ...]` that stand for the level's states, for diagnostics alone."""
        ...

    def free_observations(self) -> Tensor:
        """Observations `[S, ...]` that a learner may have without source data or a query."""
        ...

    def true_features(self) -> nn.Module | None: ...

    def picture(self, levels: dict[str, QFunction]) -> np.ndarray | None:
        """RGB pixels of the first target under each method's Q-function at level 1."""
        ...

    def close(self) -> None: ...
