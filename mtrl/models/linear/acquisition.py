"""The loop that spends a target's budget: acquire, observe, condition.

Rounds and calls begin at fixed counts, whatever the budget. So a smaller budget's queries are the
first ones of a larger budget's.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from mtrl.access.generative import Draw, Tasks
from mtrl.access.journal import Record
from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError
from mtrl.core.protocols import Plan, Request, Sampler
from mtrl.data.reused import record_transitions
from mtrl.models.linear.belief import Belief
from mtrl.models.linear.design import design_features, design_rows

# Each later round doubles the total, up to a limit.
_FIRST_ROUND = 5
_LARGEST_ROUND = 2000
# Queries that follow the plan grow the total by this factor instead, as each may change the plan.
_DIRECTED = 1.25
# The bound is looked at whenever the total has grown by this factor.
_LOOK = 1.2


class Loop:
    """Queries `targets` at one `stage`, starting each from `belief`.

    Args:
        relevance: Gives that of a `Request`, from the belief and the answers so far.

    Attributes:
        plan: That of the first round, in which all targets look alike.
    """

    def __init__(
        self,
        targets: Tasks,
        stage: int,
        belief: Belief,
        sampler: Sampler,
        relevance: Callable[[Belief, Transitions], Callable[[Tensor], Tensor]] | None = None,
    ) -> None:
        self._relevance = relevance
        self._targets, self._stage, self._belief, self._sampler = targets, stage, belief, sampler
        self.plan = self._plan(0, belief, None, _FIRST_ROUND)

    def run(self, task: int, stops: Sequence[int]) -> Iterator[tuple[Belief, Transitions]]:
        """The belief about a target, and the answers, after each of `stops` queries in turn.

        No call is made before it is needed, so a caller that stops reading pays for no more.
        """
        targets, stage, belief = self._targets, self._stage, self._belief
        answers, done, waiting = None, 0, list(stops)
        while waiting:
            size = _grown(done, _DIRECTED) - done if self._relevance and done else done
            size = min(max(size, _FIRST_ROUND), _LARGEST_ROUND)
            # Rounding can change a design, and a resumed run needs the pairs that it has paid for.
            acquire = partial(self._acquire, task, belief, answers, size)
            pairs = Draw.of(targets.remember(("round", targets.places[task], stage, done), acquire))
            earlier: list[Transitions] = [] if answers is None else [answers]
            calls, before = [], belief
            for start, end in _calls(done, min(done + size, stops[-1]), done + size):
                own = pairs[start - done : end - done]
                calls.append(
                    record_transitions(targets, task, own, stage, (start,), stops[-1] - start)
                )
                due = [stop for stop in waiting if stop <= end]
                waiting = waiting[len(due) :]
                if end == done + size and waiting and end not in due:
                    due.append(end)
                for stop in due:
                    new = Transitions.join(calls).of_tasks(task)[: stop - done]
                    belief, answers = before.condition(new), Transitions.join([*earlier, new])
                    if stop in stops:
                        yield belief, answers
            done += size

    def _plan(self, place: int, belief: Belief, answers: Transitions | None, size: int) -> Plan:
        generator = self._targets.generator("plan", self._stage, place, len(answers or ()))
        features = partial(design_features, belief)
        weights = self._relevance(belief, answers) if self._relevance and answers else None
        request = Request(
            self._targets, self._stage, size, features, generator, answers, True, weights
        )
        return self._sampler(replace(request, rows=partial(design_rows, belief)))

    def _acquire(self, task: int, belief: Belief, answers: Transitions | None, size: int) -> Record:
        """A round's pairs, one for each query, in the order in which to ask them."""
        place = self._targets.places[task]
        plan = self.plan if answers is None else self._plan(place, belief, answers, size)
        key = ("round", len(answers or ()))
        if plan.states is not None and plan.order is not None:
            rows, actions = self._targets.spec.actions.split(plan.order.to(self._targets.device))
            if rows.shape != (size,) or rows.min() < 0 or rows.max() >= len(plan.states):
                raise InputError(f"The sampler's order must number {size} pairs of its states.")
            states = plan.states[rows]
        else:
            draw = self._targets.draw(task, plan, size, self._stage, key)
            generator = self._targets.generator("order", place, self._stage, *key)
            order = torch.randperm(size, generator=generator, device=generator.device)
            rows = torch.repeat_interleave(draw.counts)[order.to(draw.counts.device)]
            states, actions = draw.states[rows], draw.actions[rows]
        return Draw(states, actions, torch.ones_like(actions)).record()


def looks(budget: int) -> list[int]:
    """The counts below `budget` at which to consider stopping. A call ends at each."""
    found = [_FIRST_ROUND]
    while found[-1] < budget:
        found.append(_grown(found[-1], _LOOK))
    return found[:-1]


def _grown(count: int, factor: float) -> int:
    """The first end of a call from `factor` times `count` on."""
    return max(end for _, end in _calls(count, math.ceil(factor * count), 3 * count))


def _calls(start: int, needed: int, stop: int) -> Iterator[tuple[int, int]]:
    """The calls to the simulator of a round from `start` to `stop`, as far as they are `needed`.

    One ends at every multiple of 5 with two leading digits. A batched simulator's noise depends on
    the size of the batch. A budget at which a call ends thus gets the very same answers alone as
    within a larger budget.
    """
    while start < needed:
        step = max(10 ** (len(str(start)) - 2), _FIRST_ROUND)
        end = min((start // step + 1) * step, stop)
        yield start, end
        start = end
