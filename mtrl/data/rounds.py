"""A target's queries, chosen by a sampler in rounds of equal size."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from mtrl.access.generative import Tasks
from mtrl.core.batches import Transitions
from mtrl.core.errors import check_int
from mtrl.core.protocols import Plan, Request, Sampler
from mtrl.data.reused import Reused, record_transitions


def query_evenly(
    targets: Tasks,
    budget: int | None,
    sampler: Sampler,
    rounds: int,
    design: Callable[[int, Tensor], Tensor],
) -> list[Reused]:
    """Each target's answers to `budget` queries. See `mtrl.methods.query_targets`."""
    spec = targets.spec
    budget = check_int("The budget", budget, len(spec.stages) * rounds)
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


def even_shares(total: int, parts: int) -> list[int]:
    """`total` in so many whole parts, which differ by at most 1."""
    return [total // parts + (part < total % parts) for part in range(parts)]
