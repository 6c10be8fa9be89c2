"""The loop that spends a target's budget: acquire, observe, condition.

Rounds and calls begin at fixed counts, whatever the budget. So a smaller budget's queries are the
first ones of a larger budget's.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from mtrl.access.calls import calls, grow
from mtrl.access.generative import Draw, Tasks
from mtrl.access.interaction import Paths, Snapshot
from mtrl.access.journal import Record
from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError
from mtrl.core.protocols import Plan, Request, Sampler
from mtrl.data.reused import Reused, record_transitions
from mtrl.data.rounds import even_shares, query_evenly
from mtrl.models.linear.belief import Belief
from mtrl.models.linear.config import LinearConfig
from mtrl.models.linear.design import design_features, design_rows
from mtrl.models.linear.occupancy import relevance
from mtrl.models.linear.planner import LinearBelief
from mtrl.models.prior import Learner


def acquire(start: LinearBelief, learner: Learner, tasks: Tasks, stops: Sequence[int]) -> Paths:
    """Query each target, beginning from the same belief, with a snapshot after each of `stops`."""
    spec, sampler, settings = tasks.spec, learner.sampler, learner.settings
    if "rounds" in settings or not getattr(sampler, "sequential", False):
        (budget,) = stops  # Such budgets are not nested.

        def design(stage: int, observations: Tensor) -> Tensor:
            return design_features(start.stages[stage], observations)

        answers = query_evenly(tasks, budget, sampler, settings.get("rounds", 1), design)
        return (iter([Snapshot(start.condition(data), budget, data)]) for data in answers)

    directable = getattr(sampler, "directable", False) and not spec.level_dependent
    weights = None
    if settings.get("directed") and directable and start.anchors:
        weights = partial(relevance, spec, start.anchors)
    config = learner.prior.model.config
    loops = {
        stage: _Rounds(tasks, stage, belief, sampler, weights, config)
        for stage, belief in start.stages.items()
    }
    shares = list(zip(*(even_shares(stop, len(loops)) for stop in stops), strict=True))
    # No one plan describes the rounds of a design, whose pairs stand for themselves.
    plans = {h: loops[spec.stage(h)].plan for h in range(1, spec.horizon + 1)}
    plans = {h: plan for h, plan in plans.items() if plan.counts is None and plan.weights is None}

    def path(task: int) -> Iterator[Snapshot]:
        runs = (loop.run(task, share) for loop, share in zip(loops.values(), shares, strict=True))
        for results in zip(*runs, strict=True):
            by_stage = dict(zip(loops, results, strict=True))
            beliefs = {stage: belief for stage, (belief, _) in by_stage.items()}
            data = Reused(spec, {stage: rows for stage, (_, rows) in by_stage.items()}, plans)
            yield Snapshot(replace(start, stages=beliefs, data=data), sum(data.queries), data)

    return map(path, range(len(tasks)))


class _Rounds:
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
        relevance: Callable[[Belief, Transitions], Callable[[Tensor], Tensor]] | None,
        config: LinearConfig,
    ) -> None:
        self._config = config
        self._relevance = relevance
        self._targets = targets
        self._stage = stage
        self._belief = belief
        self._sampler = sampler
        self.plan = self._plan(0, belief, None, self._config.first_round)

    def run(self, task: int, stops: Sequence[int]) -> Iterator[tuple[Belief, Transitions]]:
        """The belief about a target, and the answers, after each of `stops` queries in turn.

        No call is made before it is needed, so a caller that stops reading pays for no more.
        """
        targets, stage, belief = self._targets, self._stage, self._belief
        answers, done, waiting = None, 0, list(stops)
        while waiting:
            size = (
                grow(done, self._config.directed_growth) - done
                if self._relevance and done
                else done
            )
            size = min(max(size, self._config.first_round), self._config.largest_round)
            # Rounding can change a design, and a resumed run needs the pairs that it has paid for.
            choose = partial(self._choose, task, belief, answers, size)
            pairs = Draw.of(targets.remember(("round", targets.places[task], stage, done), choose))
            earlier: list[Transitions] = [] if answers is None else [answers]
            parts, before = [], belief
            for start, end in calls(done, min(done + size, stops[-1]), done + size):
                asked = pairs[start - done : end - done]
                parts.append(
                    record_transitions(targets, task, asked, stage, (start,), stops[-1] - start)
                )
                due = [stop for stop in waiting if stop <= end]
                waiting = waiting[len(due) :]
                if end == done + size and waiting and end not in due:
                    due.append(end)
                for stop in due:
                    new = Transitions.join(parts).of_tasks(task)[: stop - done]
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

    def _choose(self, task: int, belief: Belief, answers: Transitions | None, size: int) -> Record:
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
