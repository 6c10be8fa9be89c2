"""Chooses the class of features for sources that are logs, on which no policy can be played.

Each candidate learns without some rows, at which its features must then predict two things. One is
the backup of its own values, as planning needs. Features that see little have values that are easy
to predict, so the other is the outcomes and the backed-up values of all the candidates.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from mtrl.core.batches import Pairs, Transitions
from mtrl.core.features import Features, Scaling
from mtrl.core.seeding import stream
from mtrl.data.reused import Reused
from mtrl.fitters.heads import HeadSolver
from mtrl.knowledge import Knowledge
from mtrl.rehearsal.candidates import CANDIDATES, suitable
from mtrl.trainer import Trainer

# The candidates are compared on at most so many tasks and rows.
_TASKS, _ROWS = 24, 30_000
# Every so manyth run of consecutive rows is held out.
_EVERY, _RUN = 6, 10
# Errors have a floor of this share of a label's variance, below which nothing more is gained.
_FLOOR = 0.002
# A later candidate must lower the error by this share, and costly ones must be able to by the next.
_CLEARLY, _ROOM = 0.02, 0.1
_PROBES = 128
_IN_PLACE = {"mlp": "patient_mlp"}


def choose_on_log(
    data: Reused,
    trainer_of: Callable[[str], Trainer],
    advance: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[str, dict[str, float]]:
    """The best candidate's name, and each tried one's error as a share of the labels' variance."""
    names, data = [_IN_PLACE.get(name, name) for name in suitable(data)], _some(data)
    stages = {stage: data.transitions(stage) for stage in data.spec.stages}
    held = {stage: _held_out(rows) for stage, rows in stages.items()}
    taught = Reused(data.spec, {stage: rows[~held[stage]] for stage, rows in stages.items()})
    rows, fits = stages[1], dict[str, Knowledge]()
    backups = dict[str, Tensor]()

    def error(name: str, features: Features | None = None) -> float:
        labels = [rows.rewards, rows.terminated.double(), *backups.values(), backups[name]]
        features = features or fits[name].features[0](rows.observations)
        return _error(features, rows.pairs, torch.stack(labels, 1), held[1])

    def ranked() -> tuple[str, dict[str, float]]:
        errors = {name: error(name) for name in fits}
        least = min(errors.values())
        return next(name for name in errors if errors[name] <= least * (1 + _CLEARLY)), errors

    if not held[1].any():
        return names[0], {}
    for costly in (False, True):
        for name in (each for each in names if CANDIDATES[each].costly == costly):
            advance(len(fits), len(names))
            fits[name] = fit = trainer_of(name).fit(taught, prior=False)
            backups[name] = data.labels(1, next(iter(fit.sources[1:]), None)).values[:, 0]
        best, errors = ranked()
        own = fits[best].features[0](rows.observations)
        if costly or error(best, _probed(own, rows.observations)) > errors[best] * (1 - _ROOM):
            break
    advance(len(names), len(names))
    return best, errors


def _some(data: Reused) -> Reused:
    """The first tasks, and evenly spaced runs of their rows."""
    data, stages = data.of_tasks(0, min(data.num_tasks, _TASKS)), {}
    every = -(-sum(data.queries) // _ROWS)
    for stage in data.spec.stages:
        rows = data.transitions(stage)
        stages[stage] = rows[_places(rows) // (_EVERY * _RUN) % every == 0]
    return Reused(data.spec, stages)


def _places(rows: Transitions) -> Tensor:
    """How many earlier rows have each row's task, `[M]`."""
    tasks, order = rows.tasks.sort(stable=True)
    places = torch.arange(len(rows), device=order.device) - torch.searchsorted(tasks, tasks)
    return torch.empty_like(order).scatter_(0, order, places)


def _held_out(rows: Transitions) -> Tensor:
    return _places(rows) // _RUN % _EVERY == 1


def _error(features: Features, pairs: Pairs, labels: Tensor, held: Tensor) -> float:
    """The `held [M]` rows' error over the variance, as a geometric mean over `labels [M, K]`.

    The last label counts as much as all the others.
    """
    varies = labels.std(0) > 1e-9 * labels.abs().amax(0)
    labels = labels[:, varies]
    if not varies[-1] or varies.sum() < 2:
        return 1.0
    labels = (labels - labels.mean(0)) / labels.std(0)
    features = replace(features, values=torch.nn.functional.pad(features.values, (0, 1), value=1))
    solver = HeadSolver(features, pairs, (~held).double())
    errors = solver.errors(solver.solve(labels, None), labels, held.double())
    logs = (errors + _FLOOR).log()
    return float(((logs[:-1].mean() + logs[-1]) / 2).exp())


def _probed(features: Features, observations: Tensor) -> Features:
    """`features` beside random kinks in pairs of inputs, which show what they miss."""
    inputs, dice = Scaling.of(observations)(observations).flatten(1), stream("probes")
    places = torch.randint(inputs.shape[1], (2, _PROBES), generator=dice).to(inputs.device)
    weights = torch.randn(3, _PROBES, generator=dice).to(inputs)
    kinks = ((inputs[:, places] * weights[:2]).sum(1) + weights[2]).relu()
    own = features.values.flatten(1)
    parts = [each / each.square().sum(1).mean().sqrt().clamp(min=1e-12) for each in (own, kinks)]
    return Features(torch.cat(parts, 1), features.actions)
