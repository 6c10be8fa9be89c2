"""The loop that spends a target's budget: acquire, observe, condition.

Rounds and calls begin at fixed counts, whatever the budget. So a smaller budget's queries are the
first ones of a larger budget's.
"""

from collections.abc import Iterator
from functools import partial

import torch

from mtrl.access.generative import Draw, Record, Tasks
from mtrl.belief.belief import Belief
from mtrl.belief.design import design_features
from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError
from mtrl.core.protocols import Plan, Request, Sampler
from mtrl.data.reused import record_transitions

# Each later round doubles the total, up to a limit.
_FIRST_ROUND = 5
_LARGEST_ROUND = 2000


class Loop:
    """Queries `targets` at one `stage`, starting each from `belief`.

    Attributes:
        plan: That of the first round, in which all targets look alike.
    """

    def __init__(self, targets: Tasks, stage: int, belief: Belief, sampler: Sampler) -> None:
        self._targets, self._stage, self._belief, self._sampler = targets, stage, belief, sampler
        self.plan = self._plan(0, belief, None, _FIRST_ROUND)

    def run(self, task: int, budget: int) -> tuple[Belief, Transitions]:
        """The belief about a target after `budget` queries, and their answers."""
        targets, stage, belief = self._targets, self._stage, self._belief
        answers, done = None, 0
        while done < budget:
            size = min(max(done, _FIRST_ROUND), _LARGEST_ROUND)
            # Rounding can change a design, and a resumed run needs the pairs that it has paid for.
            acquire = partial(self._acquire, task, belief, answers, size)
            pairs = Draw.of(targets.remember(("round", task, stage, done), acquire))
            ask = partial(record_transitions, targets, task)
            calls = [
                ask(pairs[start - done : stop - done], stage, (start,), budget - start)
                for start, stop in _calls(done, done + size)
                if start < budget
            ]
            new = Transitions.join(calls).of_tasks(task)
            belief, done = belief.condition(new), done + size
            answers = new if answers is None else Transitions.join([answers, new])
        assert answers is not None
        return belief, answers

    def _plan(self, task: int, belief: Belief, answers: Transitions | None, size: int) -> Plan:
        generator = self._targets.generator("plan", self._stage, task, len(answers or ()))
        features = partial(design_features, belief)
        request = Request(self._targets, self._stage, size, features, generator, answers, True)
        return self._sampler(request)

    def _acquire(self, task: int, belief: Belief, answers: Transitions | None, size: int) -> Record:
        """A round's pairs, one for each query, in the order in which to ask them."""
        plan = self.plan if answers is None else self._plan(task, belief, answers, size)
        key = ("round", len(answers or ()))
        if plan.states is not None and plan.order is not None:
            rows, actions = self._targets.spec.actions.split(plan.order.to(self._targets.device))
            if rows.shape != (size,) or rows.min() < 0 or rows.max() >= len(plan.states):
                raise InputError(f"The sampler's order must number {size} pairs of its states.")
            states = plan.states[rows]
        else:
            draw = self._targets.draw(task, plan, size, self._stage, key)
            generator = self._targets.generator("order", task, self._stage, *key)
            order = torch.randperm(size, generator=generator, device=generator.device)
            rows = torch.repeat_interleave(draw.counts)[order.to(draw.counts.device)]
            states, actions = draw.states[rows], draw.actions[rows]
        return Draw(states, actions, torch.ones_like(actions)).record()


def _calls(start: int, stop: int) -> Iterator[tuple[int, int]]:
    """A round's calls to the simulator. One ends at every multiple of 5 with two leading digits.

    A batched simulator's noise depends on the size of the batch. A budget at which a call ends
    thus gets the very same answers alone as within a larger budget.
    """
    while start < stop:
        step = max(10 ** (len(str(start)) - 2), _FIRST_ROUND)
        end = min((start // step + 1) * step, stop)
        yield start, end
        start = end
