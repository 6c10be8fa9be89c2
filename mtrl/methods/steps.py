"""The two steps that methods are made of: from targets to transitions, and on to policies."""

from collections.abc import Callable

from torch import Tensor

from mtrl.access.generative import Tasks
from mtrl.core.errors import InputError
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource, Fit, Fitter, Sampler
from mtrl.data.reused import Reused
from mtrl.data.rounds import query_evenly
from mtrl.data.schedule import plain_design
from mtrl.induction import backward_induction
from mtrl.knowledge import Knowledge
from mtrl.methods.method import Solution


def query_targets(
    knowledge: Knowledge,
    targets: Tasks | DataSource,
    budget: int | None,
    sampler: Sampler,
    *,
    rounds: int = 1,
    design: Callable[[int, Tensor], Tensor] | None = None,
) -> list[Reused]:
    """Each target's transitions: `budget` answers at pairs that `sampler` chose, or else its log.

    Args:
        rounds: Spend the budget in this many rounds. From the second, the sampler sees the answers.
        design: Maps a level and observations `[B, ...]` to the features `[B, A, p]` that the
            sampler chooses by. By default they are those of `knowledge`.
    """
    if isinstance(targets, Reused):
        return targets.split()
    if not isinstance(targets, Tasks):
        raise InputError("This method needs transitions that are kept: pass a `Reused`.")
    design = design or (lambda h, x: plain_design(knowledge.features[h - 1], x))
    return query_evenly(targets, budget, sampler, rounds, design)


def fitted_q(
    knowledge: Knowledge,
    data: DataSource,
    fitter: Fitter,
    *,
    clip: bool = True,
) -> list[Solution]:
    """Solve each task of `data` by backward induction on the features of `knowledge`.

    Args:
        fitter: Finds each level's heads, as `mtrl.fitters.Frozen(ridge)` does.
        clip: See `Ridge`.
    """
    features = knowledge.features
    induction = backward_induction(data, fitter, Fit(features[-1]), clip=clip, features=features)
    levels = [(level.q, level.labels.pairs) for level in induction][::-1]
    plans = [data.plans.get(level) for level in range(1, data.spec.horizon + 1)]
    by_task = {pairs: pairs.by_task() for pairs in {pairs for _, pairs in levels}}
    kept = data.split() if isinstance(data, Reused) else None
    return [
        Solution(
            Policy(data.spec, [q.select(slice(task, task + 1)) for q, _ in levels]),  # line 12
            [by_task[pairs][task] for _, pairs in levels],
            plans,
            data=kept[task] if kept else None,
        )
        for task in range(data.num_tasks)
    ]
