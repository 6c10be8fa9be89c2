"""The calls that a run announces before its first one, and those that it reports at its end."""

from typing import Any

from mtrl.experiment.allowance import itemized
from mtrl.experiment.setup import Setup
from mtrl.learning.stage import contenders
from mtrl.runs.books import Books


def source_calls(setup: Setup) -> dict[str, int]:
    """The most calls to all sources together, for each purpose."""
    sources, calls = setup.env.sources, {"checks": setup.env.checked}
    if sources is None:
        return calls
    classes = len(contenders(setup.trainers, setup.env.spec, sources.access)) if setup.script else 1
    # Transitions that are kept as features alone are queried anew for each candidate.
    schedule = sources.sampling.schedule
    whole = not schedule or schedule.holds(setup.env.spec, sources.cost)
    calls["learning"] = sources.cost * (1 if whole else classes)
    if setup.script:
        calls["rehearsal"] = setup.script.calls * (classes + setup.script.directs)
    if sources.scorer and sources.journalled:
        calls["evaluation"] = sources.scorer.cost(sources.judged, 1)
    elif sources.scorer:
        fits = setup.trainer.sweeps if setup.trainer.shared else 1
        fits += setup.job.config["evaluation"]["alone"]
        calls["evaluation"] = sources.scorer.cost(sources.judged, fits)
    return calls


def announcement(setup: Setup) -> list[str]:
    """A sentence for the sources and one for the targets, if they get any call."""
    sides = {"The sources get": source_calls(setup), "Each target gets": setup.allowance.calls}
    return [
        f"{who} at most {itemized(calls)}." for who, calls in sides.items() if any(calls.values())
    ]


def totals(setup: Setup) -> dict[str, int]:
    """The most queries over all tasks, by kind. Checks count as evaluation."""
    sources, targets, allowance = source_calls(setup), setup.env.targets, setup.allowance
    target, evaluation = 0, sources.pop("checks") + sources.pop("evaluation", 0)
    if targets:
        tasks = targets.access.indices
        target = len(tasks) * (allowance.total - allowance.calls["evaluation"])
        evaluation += targets.scorer.cost(tasks, setup.num_attempts)
    return {"source": sum(sources.values()), "target": target, "evaluation": evaluation}


def spent(setup: Setup, books: Books) -> dict[str, Any]:
    """The calls of the run and its resumptions, if all of them were counted."""
    calls = books.calls()
    target = [calls[task] for task in setup.env.meter.targets]
    if books.complete or not setup.job.budgeted:
        return {"target": target, "source": calls.total() - sum(target)}
    return {"target": [None] * len(target), "source": None}
