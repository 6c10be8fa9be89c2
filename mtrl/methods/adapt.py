"""Solves a target with continuous actions from queries or a log, with the online agent's belief."""

import torch

from mtrl.access.generative import Draw, Tasks
from mtrl.access.journal import step_record
from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError, check_int
from mtrl.core.protocols import DataSource, Sampler
from mtrl.core.seeding import derive_seed
from mtrl.data.reused import Reused
from mtrl.knowledge import Knowledge
from mtrl.methods.method import Method, Solution
from mtrl.models.neural.belief import Adapter
from mtrl.models.neural.normalizer import NormalizedBatch
from mtrl.models.neural.planner import TrainedControl
from mtrl.models.neural.posterior import VectorPosterior
from mtrl.rehearsal.bound import Verdict

UNLIKE = "The target is unlike the sources; it relied on its own steps."
NO_BOUND = "transfer.tolerance needs a bound on the gap, and continuous actions have none."
# A round takes each of its queries from so many random pairs.
_CHOICES = 32
_LARGEST_ROUND = 256


def solution_of(adapter: Adapter) -> Solution:
    """Nothing bounds the gap to the best of a continuum of policies, so no verdict is sure."""
    adapter = adapter.reviewed()
    verdict: Verdict | None = "unsure" if adapter.informed else None
    return Solution(
        adapter.policy(), warnings=[UNLIKE] * adapter.out_of_distribution, verdict=verdict
    )


class Adapt(Method):
    """What `Bayes` does with continuous actions. Without the `prior`, this is scratch."""

    def __init__(self, prior: bool = True) -> None:
        self.prior = prior

    def nested(self, sampler: Sampler) -> bool:
        return True

    def solve(
        self,
        knowledge: Knowledge,
        targets: Tasks | DataSource,
        budget: int | None,
        sampler: Sampler,
    ) -> list[Solution]:
        control, found = knowledge.control if self.prior else None, []
        for task in range(targets.num_tasks):
            if isinstance(targets, Tasks):
                rows = _queried(control, targets, task, check_int("transfer.queries", budget))
                seed = derive_seed(targets.seed, "agent", targets.places[task])
            elif isinstance(targets, Reused):
                rows, seed = targets.transitions(1).of_tasks(task), derive_seed(0, "agent", 0)
            else:
                raise InputError("Continuous actions need the target's transitions to be kept.")
            found.append(solution_of(Adapter(targets.spec, control, seed=seed).take(rows)))
        return found


def _queried(control: TrainedControl | None, tasks: Tasks, task: int, budget: int) -> Transitions:
    """Rounds of growing size, each of the pairs whose answers the belief knows least."""
    belief, parts = control and control.posterior(), list[Transitions]()
    place = tasks.places[task]
    while (asked := sum(map(len, parts))) < budget:
        size, generator = (
            min(1 + asked // 4, _LARGEST_ROUND),
            tasks.generator("pairs", place, asked),
        )
        states = tasks.states(size * _CHOICES, 1, generator)
        actions = tasks.spec.space.sample(size * _CHOICES, generator).to(tasks.device)
        chosen = torch.arange(size, device=tasks.device) * _CHOICES
        if control and belief:
            doubt = belief.information_gain(
                _imagined(control, belief, states.observations, actions)
            )
            chosen += doubt.view(size, _CHOICES).argmax(1).to(tasks.device)
        draw = Draw(states[chosen], actions[chosen], torch.ones_like(chosen))
        # Rounding can change the choice, and a resumed run needs the pairs that it has paid for.
        draw = Draw.of(tasks.remember(("design", place, asked), draw.record))
        for pairs, step in tasks.ask(task, draw, 1, (asked,), step_record, budget - asked):
            before = (0 * pairs, draw.states.observations[pairs], draw.actions[pairs])
            after = (step["rewards"], step["observations"], step["terminated"])
            parts.append(Transitions(*before, *after, num_tasks=1))
            if control and belief:
                belief.condition(control.model.normalizer.batch(parts[-1].to(control.device)))
    return Transitions.join(parts)


@torch.no_grad()
def _imagined(
    control: TrainedControl,
    belief: VectorPosterior,
    observations: torch.Tensor,
    actions: torch.Tensor,
) -> NormalizedBatch:
    """The pairs, with the moves that the belief expects of them and no payoffs."""
    model, observations, actions = (
        control.model,
        observations.to(control.device),
        actions.to(control.device),
    )
    states, actions = model.normalizer.states(observations), model.normalizer.box.to_unit(actions)
    changes = model.deltas(model.encode(states, actions), belief.likeliest())
    nothing = states.new_zeros(len(states), 2)
    return NormalizedBatch(nothing[:, 0].long(), states, actions, changes, nothing)
