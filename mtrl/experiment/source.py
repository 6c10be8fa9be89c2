"""The source stage of a run: fit, checkpoint and log, or take what a pretrained run learned."""

import copy
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from mtrl.data import Reused
from mtrl.evaluation import Score, diagnose
from mtrl.evaluation.score import Levels
from mtrl.experiment.setup import Setup, fit_alone
from mtrl.knowledge import Knowledge
from mtrl.runs import archive
from mtrl.runs.board import Board
from mtrl.runs.checkpoint import KNOWLEDGE, MANIFEST, Manifest
from mtrl.trainer import Progress

PROGRESS = Path("checkpoint/progress.safetensors")


def learn(
    setup: Setup, folder: Path, board: Board, advance: Callable[[int], None]
) -> tuple[Knowledge, dict[str, Any]]:
    """The run's knowledge, empty without sources, and the `source` entry of its results."""
    env, sources = setup.env, setup.env.sources
    manifest = Manifest(env.spec, setup.training["representation"], env.layout)
    if setup.pretrained is not None:
        origin = setup.pretrained.manifest
        archive.save(folder / KNOWLEDGE, setup.pretrained.knowledge)
        replace(manifest, source_ids=origin.source_ids, source=origin.source).write(folder)
        summary = {**(origin.source or {}), "queries": 0, "evaluation_queries": 0}
        return setup.pretrained.knowledge, summary | {
            "pretrained_queries": (origin.source or {}).get("queries")
        }
    if sources is None:
        manifest.write(folder)
        return Knowledge(env.spec, ()), {"tasks": 0, "queries": 0, "evaluation_queries": 0}

    def restore(path: Path) -> Any:
        blank = partial(copy.deepcopy, setup.trainer.representation)
        return archive.load(folder / path, blank, setup.device)

    saved = (
        restore(PROGRESS)
        if (folder / PROGRESS).exists()
        else {"progress": None, "points": [], "summary": {}}
    )
    for point in saved["points"]:
        board.scalar(*point)
    if (folder / MANIFEST).exists():
        advance(setup.fits)
        return restore(KNOWLEDGE), dict(Manifest.read(folder).source or {})

    def judge(policy_of: Callable[[int], Levels]) -> tuple[list[Score], int]:
        """The judged sources' scores, and the queries that these took."""
        if sources.scorer is None or not sources.judged:
            return [], 0
        before, policies = sources.scorer.queries, [policy_of(task) for task in sources.judged]
        return sources.scorer.score(sources.judged, policies), sources.scorer.queries - before

    def judge_progress(levels: Levels) -> tuple[list[Score], int]:
        # Each partial policy is evaluated from H, so a long horizon is only sampled.
        due = len(levels) % -(-env.spec.horizon // 10) == 0
        if len(levels) == env.spec.horizon or (due and sources.scorer and sources.scorer.partial):
            return judge(lambda task: [q.select(slice(task, task + 1)) for q in levels])
        return [], 0

    resumed = saved["progress"] is not None
    if resumed:
        # A task's first score also plays the random policy, which is already counted.
        judge_progress(saved["progress"].levels)

    def report(progress: Progress) -> None:
        scores, spent = judge_progress(progress.levels)
        spent += saved["summary"].get("evaluation_queries", 0)
        figures = _mean_figures(scores)
        points = {f"loss/source/{name}": value for name, value in progress.fit.losses.items()}
        points |= {f"gap/source/{name}": x for name, x in figures.items() if x is not None}
        saved["points"] += [(tag, value, progress.step) for tag, value in points.items()]
        saved.update(
            progress=progress,
            summary={**figures, "evaluated_tasks": len(scores), "evaluation_queries": spent},
        )
        archive.save(folder / PROGRESS, saved)
        for tag, value in points.items():
            board.scalar(tag, value, progress.step)
        advance(progress.step)

    data = sources.data()
    knowledge = setup.trainer.fit(data, resume=saved["progress"], on_progress=report)
    levels = diagnose(knowledge, env.typical(1), env.true_features)
    summary = {
        "tasks": data.num_tasks,
        # A resumed fit does not query its finished levels again, so its own count would be short.
        "queries": sources.cost if resumed else sum(sources.access.queries),
        "samples": sources.samples or len(data.pairs(1)) // data.num_tasks,
        **saved["summary"],
        "levels": [asdict(level) for level in levels],
    }
    if setup.job.config["evaluation"]["alone"]:
        assert isinstance(data, Reused)
        alone = partial(fit_alone, setup.trainer, shared=setup.trainer.shared)
        scores, spent = judge(lambda task: alone(data.of_tasks(task)).levels)
        summary["alone"] = _mean_figures(scores)
        summary["evaluation_queries"] += spent
    archive.save(folder / KNOWLEDGE, knowledge)
    source_ids = [each for each in sources.access.fingerprints() if each]
    replace(manifest, source_ids=source_ids, source=summary).write(folder)
    # Stored tensors are laid out differently, which changes rounding. Going on from them gives
    # the same results as a run that is resumed, or that takes these features as pretrained.
    return restore(KNOWLEDGE), summary


def _mean_figures(scores: list[Score]) -> dict[str, float | None]:
    """The mean of each figure, or None where it is unknown for some task."""
    tables = [
        {"value": s.value, "gap": s.gap, "normalized_gap": s.normalized_gap, **s.extras}
        for s in scores
    ]
    columns = {name: [table[name] for table in tables] for name in (tables[0] if tables else ())}
    return {name: None if None in each else fmean(each) for name, each in columns.items()}
