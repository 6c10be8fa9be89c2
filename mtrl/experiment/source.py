"""The source stage of a run: fit, checkpoint and log, or take what a pretrained run learned."""

import copy
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from mtrl.core.atomic import replacing
from mtrl.core.protocols import DataSource
from mtrl.core.values import QFunction
from mtrl.data import Reused
from mtrl.evaluation import Score, diagnose
from mtrl.experiment.setup import Setup
from mtrl.knowledge import Knowledge
from mtrl.runs import archive
from mtrl.runs.board import Board
from mtrl.runs.checkpoint import KNOWLEDGE, MANIFEST, Manifest
from mtrl.trainer import Progress, Trainer

PROGRESS = Path("checkpoint/progress.safetensors")


def learn(
    setup: Setup, folder: Path, board: Board, advance: Callable[[int], None]
) -> tuple[Knowledge | None, dict[str, Any]]:
    """The run's knowledge, if it has any, and the `source` entry of its results."""
    world, recipe = setup.world, setup.training["representation"]
    manifest = Manifest(world.spec, recipe, world.layout)
    if setup.pretrained is not None:
        origin = setup.pretrained.manifest
        _share(setup.pretrained.folder / KNOWLEDGE, folder / KNOWLEDGE)
        replace(manifest, source_ids=origin.source_ids, source=origin.source).write(folder)
        summary = {**(origin.source or {}), "queries": 0, "evaluation_queries": 0}
        return setup.pretrained.knowledge, summary | {
            "pretrained_queries": (origin.source or {}).get("queries")
        }
    if not world.num_sources:
        manifest.write(folder)
        return None, {"tasks": 0, "queries": 0, "evaluation_queries": 0}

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
    resumed = saved["progress"] is not None
    if resumed:
        # A task's first score also plays the random policy, which is already counted.
        world.source_scores(saved["progress"].levels)

    def report(progress: Progress) -> None:
        before, scores = world.evaluation_queries(), world.source_scores(progress.levels)
        spent = saved["summary"].get("evaluation_queries", 0) + world.evaluation_queries() - before
        figures = _mean_figures(scores)
        points = {f"loss/source/{name}": value for name, value in progress.fit.losses.items()}
        points |= {f"gap/source/{name}": value for name, value in figures.items()}
        saved["points"] += [(tag, value, progress.step) for tag, value in points.items()]
        saved.update(
            progress=progress,
            summary={**figures, "evaluated_tasks": len(scores), "evaluation_queries": spent},
        )
        archive.save(folder / PROGRESS, saved)
        for tag, value in points.items():
            board.scalar(tag, value, progress.step)
        advance(progress.step)

    data = world.source_data()
    knowledge = setup.trainer.fit(data, resume=saved["progress"], on_progress=report)
    levels = diagnose(knowledge, world.typical(1), world.true_features())
    summary = {
        "tasks": world.num_sources,
        # A resumed fit does not query its finished levels again, so its own count would be short.
        "queries": world.source_cost() if resumed else world.source_queries(),
        "samples": len(data.pairs(1)) // world.num_sources
        if setup.job.logged
        else setup.training["source"]["samples"],
        **saved["summary"],
        "levels": [asdict(level) for level in levels],
    }
    if setup.job.config["evaluation"]["alone"]:
        before = world.evaluation_queries()
        summary["alone"] = _mean_figures(world.judge_sources(partial(_alone, setup.trainer, data)))
        summary["evaluation_queries"] += world.evaluation_queries() - before
    archive.save(folder / KNOWLEDGE, knowledge)
    source_ids = [each for each in world.source_ids if each]
    replace(manifest, source_ids=source_ids, source=summary).write(folder)
    # Stored tensors are laid out differently, which changes rounding. Going on from them gives
    # the same results as a run that is resumed, or that takes these features as pretrained.
    return restore(KNOWLEDGE), summary


def _alone(trainer: Trainer, data: DataSource, task: int) -> Sequence[QFunction]:
    """The Q-functions that the same trainer finds from one source's transitions."""
    assert isinstance(data, Reused)
    return copy.copy(trainer).fit(data.of_tasks(task), prior=False).sources


def _mean_figures(scores: list[Score]) -> dict[str, float]:
    tables = [
        {"value": s.value, "gap": s.gap, "normalized_gap": s.normalized_gap, **s.extras}
        for s in scores
    ]
    names = [
        name for name in (tables[0] if tables else ()) if all(t[name] is not None for t in tables)
    ]
    return {name: fmean(table[name] for table in tables) for name in names}


def _share(source: Path, twin: Path) -> None:
    """Give the new run its own name for the file, so that it outlives the old run's folder."""
    twin.parent.mkdir(exist_ok=True)
    try:
        os.link(source, twin)
    except OSError:
        with source.open("rb") as original, replacing(twin) as file:
            shutil.copyfileobj(original, file)
