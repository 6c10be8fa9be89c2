"""The sources' own policies, task by task, over seeds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mtrl.report.runs import Run
from mtrl.report.statistics import Estimate, Trial, estimate_mean
from mtrl.report.summary import grouped


@dataclass(frozen=True)
class SourceScore:
    """One figure of `source.per_task` in one group. Without a `task` it is over all sources."""

    group: str
    task: str | None
    metric: str
    seeds: int
    mean: Estimate


def source_scores(runs: Sequence[Run]) -> list[SourceScore]:
    """Tasks of several seeds are matched by their names."""
    table = []
    for group, members in grouped(runs):
        each: dict[tuple[str | None, str], dict[Trial, float]] = defaultdict(dict)
        pooled: dict[tuple[str | None, str], dict[Trial, float]] = defaultdict(dict)
        for run in members:
            for place, (task, figures) in enumerate(run.sources.items()):
                for metric, value in figures.items():
                    each[task, metric][Trial(f"seed {run.seed}", run.seed, 0)] = value
                    pooled[None, metric][Trial(f"seed {run.seed}", run.seed, place)] = value
        for (name, metric), scores in (each | pooled).items():
            seeds = len({trial.seed for trial in scores})
            table.append(SourceScore(group, name, metric, seeds, estimate_mean(scores)))
    return table
