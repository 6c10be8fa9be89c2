"""The two steps that methods are made of: from targets to transitions, and on to policies."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from mtrl.access.generative import Tasks
from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError, check_int
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource, Fit, Fitter, Plan, Request, Sampler
from mtrl.data.reused import Reused, record_transitions
from mtrl.data.schedule import plain_design
from mtrl.induction import ValueRule, backward_induction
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
    spec, budget = targets.spec, check_int("The budget", budget, len(targets.spec.stages) * rounds)
    design = design or (lambda h, x: plain_design(knowledge.features[h - 1], x))
    # A method that asks a second time gets new draws.
    again = [spent] if (spent := sum(targets.queries)) else []
    answers: list[dict[int, Transitions]] = [{} for _ in range(len(targets))]
    plans: dict[int, Plan] = {}
    for stage, share in zip(spec.stages, even_shares(budget, len(spec.stages)), strict=True):
        features = partial(design, stage)
        for turn, count in enumerate(even_shares(share, rounds)):
            for task, known in enumerate(answers):
                # Before the first answer all targets look alike, so one plan serves them all.
                if turn or not task:
                    place = targets.places[task] if turn else 0
                    generator = targets.generator("plan", stage, turn, place, *again)
                    request = Request(targets, stage, count, features, generator, known.get(stage))
                    plans[stage] = sampler(request)
                key = (budget, turn, *again)
                draw = targets.draw(task, plans[stage], count, stage, key)
                rows = record_transitions(targets, task, draw, stage, key).of_tasks(task)
                known[stage] = Transitions.join([known[stage], rows]) if turn else rows
    # After several rounds no one plan describes the pairs, and they stand for themselves.
    described = {h: plans[spec.stage(h)] for h in range(1, spec.horizon + 1) if rounds == 1}
    return [Reused(spec, known, described) for known in answers]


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
    start, rule = Fit(knowledge.features[-1]), ValueRule(clip)
    induction = backward_induction(data, fitter, start, rule, features=knowledge.features)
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


def even_shares(total: int, parts: int) -> list[int]:
    """`total` in so many whole parts, which differ by at most 1."""
    return [total // parts + (part < total % parts) for part in range(parts)]
