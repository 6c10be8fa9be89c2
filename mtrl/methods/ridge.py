"""Algorithm 2: ridge heads on frozen features."""

from collections.abc import Iterator

from mtrl.access.generative import Tasks
from mtrl.core.errors import check_flag, check_float, check_int
from mtrl.core.protocols import DataSource, Sampler
from mtrl.core.simulator import Spec
from mtrl.data.reused import Reused
from mtrl.data.schedule import Schedule, plain_design
from mtrl.fitters.frozen import Frozen
from mtrl.knowledge import Knowledge
from mtrl.methods.method import OnFeatures, Solution
from mtrl.methods.steps import fitted_q

# The features of tasks that are solved together, few enough to stay in a processor's cache.
_CACHED_NUMBERS = 1 << 20


class Ridge(OnFeatures):
    """The budget is n, the pairs at each level. The defaults are the paper's.

    Args:
        ridge: λ, on the summed loss.
        repeats: See `Schedule`, as for `reuse` and `aggregate`.
        clip: Keep each V within the range of its labels.
        caution: Subtract this many standard errors from Q. It is meant for one logged task.
    """

    def __init__(
        self,
        ridge: float = 0.01,
        *,
        repeats: int | str = "paper",
        reuse: bool = False,
        aggregate: bool = True,
        clip: bool = False,
        caution: float = 0.0,
    ) -> None:
        self.ridge = check_float("transfer.ridge", ridge)
        self.clip = check_flag("transfer.clip", clip)
        self.caution = check_float("transfer.caution", caution)
        self.schedule = Schedule(repeats, reuse, aggregate)

    def cost(self, spec: Spec, budget: int) -> int:
        return self.schedule.cost(spec, budget)

    def solve(
        self,
        knowledge: Knowledge,
        targets: Tasks | DataSource,
        budget: int | None,
        sampler: Sampler,
    ) -> list[Solution]:
        data = self.data(knowledge, targets, budget, sampler)  # lines 4 to 8
        solutions = []
        for group in self._groups(knowledge, data):
            heads = Frozen(self.ridge, self.caution)  # line 9
            solutions += fitted_q(knowledge, group, heads, clip=self.clip)
        return solutions

    def data(
        self, knowledge: Knowledge, tasks: Tasks | DataSource, budget: int | None, sampler: Sampler
    ) -> DataSource:
        """n pairs of each task at each level. Without reuse they are queried for each label."""
        if not isinstance(tasks, Tasks):
            return tasks
        features, samples = knowledge.features, check_int("budget", budget)
        return self.schedule.query(
            tasks, samples, sampler, lambda h, x: plain_design(features[h - 1], x)
        )

    def _groups(self, knowledge: Knowledge, data: DataSource) -> Iterator[DataSource]:
        """Kept transitions, a few tasks at a time. Every level reads all of them twice."""
        if not isinstance(data, Reused):
            yield data
            return
        pairs = data.pairs(1)
        numbers = len(pairs) * knowledge.features[0](pairs.observations[:1]).values.numel()
        size = max(_CACHED_NUMBERS * data.num_tasks // max(numbers, 1), 1)
        # Caution is about all of a group's pairs, and no target may lean on another's.
        size = 1 if self.caution else size
        for first in range(0, data.num_tasks, size):
            yield data.of_tasks(first, min(size, data.num_tasks - first))
