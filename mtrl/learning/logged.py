"""Chooses the class of features for sources that are logs, on which no policy can be played.

Each candidate learns without some rows, at which its features must then predict two things. One is
the backup of its own values, as planning needs. Features that see little have values that are easy
to predict, so the other is the outcomes and the backed-up values of all the candidates. A policy
may depart from the logged rule, so a row counts for more the rarer its action is at such states.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from mtrl.core.batches import Pairs, Transitions
from mtrl.core.features import Features, Scaling
from mtrl.core.seeding import stream
from mtrl.data.reused import Reused
from mtrl.fitters.heads import HeadSolver
from mtrl.knowledge import Knowledge
from mtrl.learning.candidates import CANDIDATES, suitable
from mtrl.linalg.ridge import RidgeSystem
from mtrl.trainer import Trainer

# The candidates are compared on at most so many tasks and rows.
_TASKS, _ROWS = 24, 30_000
# The winner learns from so many rows in all, or from so many of each task if that is more.
_LEARNED_ROWS, _TASK_ROWS = 300_000, 2000
# One in so many runs of consecutive rows is held out.
_EVERY, _RUN = 6, 10
# Errors have a floor of this share of a label's variance, below which nothing more is gained.
_FLOOR = 0.002
# A larger candidate must lower the error by this share. Costly ones must be able to by the next.
_CLEARLY, _ROOM = 0.02, 0.1
# Among costly candidates, which can all bend, this much more error is worth a smaller d. A target
# has far fewer rows than the sources. Linear features would be small, but extrapolate.
_THRIFT = 0.2
# Up to this d, solving costs too little to break a tie. The first candidate, the most exact, wins.
_CHEAP = 1024
_PROBES = 128
_IN_PLACE = {"mlp": "patient_mlp"}


def enough(data: Reused) -> Reused:
    """As much of the sources' log as the chosen features learn from. Some are wide."""
    return data.thinned(max(_LEARNED_ROWS // data.num_tasks, _TASK_ROWS))


def choose_on_log(
    data: Reused,
    trainer_of: Callable[[str], Trainer],
    advance: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[str, dict[str, float]]:
    """The best candidate's name, and each tried one's error on the held-out rows."""
    names, data = [_IN_PLACE.get(name, name) for name in suitable(data)], _some(data)
    stages = {stage: data.transitions(stage) for stage in data.spec.stages}
    held = {stage: _held_out(rows) for stage, rows in stages.items()}
    taught = Reused(data.spec, {stage: rows[~held[stage]] for stage, rows in stages.items()})
    rows, fits = stages[1], dict[str, Knowledge]()
    backups = dict[str, Tensor]()

    kinks = _kinks(rows.observations)
    weights = held[1] / _propensities(kinks, rows.actions, data.spec.num_actions)

    def error(name: str, probed: bool = False) -> float:
        features = fits[name].features[0](rows.observations)
        if probed:
            parts = (features.values.flatten(1), kinks)
            features = Features(torch.cat([*map(_of_unit_size, parts)], 1), features.actions)
        labels = torch.stack([rows.rewards, rows.terminated.double(), *backups.values()], 1)
        # Values that are too flat are easy to predict. Those of exact features judge all others.
        judged = "one_hot" if "one_hot" in backups else name
        return _error(features, rows.pairs, labels, weights, 2 + [*backups].index(judged))

    def dim(name: str) -> int:
        return fits[name].sources[0].dim

    def ranked() -> tuple[str, dict[str, float]]:
        errors = {name: error(name) for name in fits}
        least = min(errors.values())
        tied = (name for name in errors if errors[name] <= least * (1 + _CLEARLY))
        return min(tied, key=lambda name: (CANDIDATES[name].costly, max(dim(name), _CHEAP))), errors

    if not held[1].any():
        return names[0], {}
    for costly in (False, True):
        for name in (each for each in names if CANDIDATES[each].costly == costly):
            advance(len(fits), len(names))
            fits[name] = fit = trainer_of(name).fit(taught, prior=False)
            backups[name] = data.labels(1, next(iter(fit.sources[1:]), None)).values[:, 0]
        best, errors = ranked()
        if costly or error(best, probed=True) > errors[best] * (1 - _ROOM):
            break
    if CANDIDATES[best].costly:
        close = (name for name in fits if errors[name] <= errors[best] * (1 + _THRIFT))
        flexible = [name for name in close if CANDIDATES[name].costly]
        best = min(flexible, key=dim)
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


def _error(features: Features, pairs: Pairs, labels: Tensor, weights: Tensor, own: int) -> float:
    """The error at the rows that have `weights [M]`, from a fit on the others.

    It is a geometric mean over the `labels [M, K]`, of which the `own` one counts as half. Values
    that are blown up would be easy to predict for their size, so all backups share one unit.
    """
    units = labels.std(0)
    varies = units > 1e-9 * labels.abs().amax(0)
    if not varies[2:].all():
        return 1.0
    units[2:] = units[2:].min()
    features = replace(features, values=functional.pad(features.values, (0, 1), value=1))
    solver, labels = HeadSolver(features, pairs, (weights == 0).double()), labels - labels.mean(0)
    labels = labels / units.where(varies, 1.0)
    logs = (
        solver.errors(solver.solve(labels[:, varies], None), labels[:, varies], weights) + _FLOOR
    ).log()
    return float(((logs.mean() + logs[own - len(varies)]) / 2).exp())


def _kinks(observations: Tensor) -> Tensor:
    """Random nonlinear features `[M, P]` of pairs of inputs, which show what others miss."""
    inputs, dice = Scaling.of(observations)(observations).flatten(1), stream("probes")
    places = torch.randint(inputs.shape[1], (2, _PROBES), generator=dice).to(inputs.device)
    weights = torch.randn(3, _PROBES, generator=dice).to(inputs)
    return ((inputs[:, places] * weights[:2]).sum(1) + weights[2]).relu()


def _of_unit_size(features: Tensor) -> Tensor:
    return features / features.square().sum(1).mean().sqrt().clamp(min=1e-12)


def _propensities(features: Tensor, actions: Tensor, count: int) -> Tensor:
    """Roughly how often each of `actions [M]` is taken at states with such `features [M, P]`."""
    inputs = functional.pad(_of_unit_size(features).double(), (0, 1), value=1)
    moments = inputs.new_zeros(count, inputs.shape[1]).index_add_(0, actions, inputs)
    weights = RidgeSystem(inputs.T @ inputs).solve(moments.T, 0.1).T
    return (inputs * weights[actions]).sum(1).clamp(min=0.15 / count)
