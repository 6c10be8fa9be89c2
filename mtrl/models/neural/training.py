"""One round of learning from transitions: the model, the prior, and then the pilot."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from mtrl.core.batches import Transitions
from mtrl.core.seeding import stream
from mtrl.core.simulator import Spec
from mtrl.models.neural.actor_critic import BATCH, ActorCritic, SoftActorCritic, discount_of
from mtrl.models.neural.fitting import fitted, untrained
from mtrl.models.neural.learning import learn_task_prior
from mtrl.models.neural.planner import Control
from mtrl.models.neural.posterior import VectorPosterior, VectorPrior
from mtrl.models.neural.relabelling import lessons
from mtrl.models.neural.world_model import Batch, Units, WorldModel

# Lessons are made for so many updates at a time.
_CHUNK = 32
# A shallower search would only seek out the errors of the pilot's Q.
_SHALLOWEST, _DEEPEST = 4, 8
# A search goes as far as the model's open-loop error stays within this share of a state's variance.
_DRIFT = 0.02


def refitted(
    earlier: Control | nn.Module,
    spec: Spec,
    rows: Transitions,
    updates: int,
    blind: Tensor | None = None,
) -> tuple[Control, dict[str, float]]:
    """A model and a prior for all tasks of `rows`, and the losses. The pilot is left as it is.

    `earlier` is what is known so far, of the first of these tasks, or else the untrained φ. See
    `learn_task_prior` for `blind`.
    """
    assert spec.box is not None
    units = Units.of(spec.box, rows)
    data = units.batch(rows)
    if isinstance(earlier, Control):
        model, pilot = replace(earlier.model, units=units), earlier.pilot
        joining = range(len(earlier.prior.vectors), rows.num_tasks)
        guesses = (
            VectorPosterior(model, earlier.prior).condition(data[data.tasks == task]).likeliest()
            for task in joining
        )
        vectors = torch.cat([earlier.prior.vectors, *guesses])
    else:
        model, vectors = untrained(units, earlier, rows.num_tasks)
        inputs = data.states.shape[1] + vectors.shape[1]
        pilot = ActorCritic.untrained(inputs, spec.box.size, discount_of(spec), vectors)
    model, vectors, losses = fitted(model, vectors, rows, updates)
    return Control(*learn_task_prior(model, vectors, data, blind), pilot), losses


def improve(
    sac: SoftActorCritic,
    model: WorldModel,
    prior: VectorPrior,
    vectors: Tensor,
    data: Batch,
    updates: int,
    settle: bool = False,
    imagined: float = 0.0,
) -> None:
    """Update `sac` on `lessons` from `data`. To `settle`, it slows to a halt."""
    for done in range(0, updates, _CHUNK):
        sac.pace = 1 - settle * done / updates
        size = BATCH * min(_CHUNK, updates - done)
        for batch in lessons(model, prior, vectors, data, size, sac.pilot, imagined).batches():
            sac.update(batch)


@torch.no_grad()
def trusted_depth(model: WorldModel, vectors: Tensor, rows: Transitions, horizon: int) -> int:
    """How many steps a search should look ahead."""
    return min(max(_accurate_steps(model, vectors, rows), _SHALLOWEST), _DEEPEST, horizon)


def _accurate_steps(model: WorldModel, vectors: Tensor, rows: Transitions) -> int:
    """For how many the model can be run on its own predictions."""
    data = model.units.batch(rows)
    follows = (rows.observations[1:] == rows.next_observations[:-1]).flatten(1).all(1)
    follows = torch.cat([follows & (rows.tasks[1:] == rows.tasks[:-1]), follows.new_zeros(1)])
    places = torch.randperm(len(data), generator=stream("depth"))[:1000].to(vectors.device)
    states = data.states[places]
    for depth in range(1, _DEEPEST + 1):
        step = data[places]
        changes = model.changes(model.embed(states, step.actions), vectors[step.tasks])
        states = model.units.entered(states, changes).clamp(*model.units.limits)
        error = float((states - model.units.entered(step.states, step.changes)).square().mean())
        if error > _DRIFT:
            return depth - 1
        states, places = states[follows[places]], places[follows[places]] + 1
        if not len(places):  # The rows show no longer run, so errors are taken to add up.
            return int(depth * (_DRIFT / max(error, 1e-9)) ** 0.5)
    return _DEEPEST
