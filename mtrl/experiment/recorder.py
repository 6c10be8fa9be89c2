"""The checkpoints of a run's fits, whatever the model, and their curves in TensorBoard."""

import copy
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from mtrl.core import ranks
from mtrl.evaluation import Score
from mtrl.evaluation.score import Levels
from mtrl.experiment.environment import Sources
from mtrl.experiment.setup import Setup, chosen_in
from mtrl.learning.stage import Choice, Recorder
from mtrl.models.base import Checkpoint
from mtrl.rehearsal.record import OWN
from mtrl.runs import archive
from mtrl.runs.board import Board
from mtrl.runs.checkpoint import MANIFEST, PROGRESS, Manifest
from mtrl.runs.migrations.values import upgrade_progress
from mtrl.trainer import Trainer

_CHOICE = PROGRESS.with_stem("progress-choice")


class RunRecorder(Recorder):
    """The user's own class of features is judged as it trains, and a candidate once it has won."""

    def __init__(self, setup: Setup, sources: Sources, folder: Path, board: Board) -> None:
        self._setup = setup
        self._sources = sources
        self._folder = folder
        self._board = board
        self._histories: dict[str, list[Checkpoint]] = {}
        self._saved: dict[str, Any] = {"progress": None, "points": [], "summary": {}}
        stored = (folder / MANIFEST).exists()
        # The winning candidate is judged and logged anew, unless the choice is stored.
        if (folder / PROGRESS).exists() and (stored or not setup.chooses):
            chosen = chosen_in(Manifest.read(folder).source or {}) if stored else OWN
            trainer = setup.having_chosen(chosen).trainer
            self._saved = upgrade_progress(self._load(PROGRESS, trainer))
        for point in self._saved["points"]:
            board.scalar(*point)

    @property
    def summary(self) -> dict[str, Any]:
        """The judged sources' latest figures, and the queries that all judging took."""
        return {"evaluation_queries": 0, **self._saved["summary"]}

    def catch_up(self) -> None:
        """A task's first score also plays the random policy, which a resumed run has counted."""
        if self._saved["progress"] is not None:
            self._judge_levels(self._saved["progress"].levels)

    def latest(self, name: str, trainer: Trainer) -> Checkpoint | None:
        path = _history_path(name)
        history = self._load(path, trainer) if (self._folder / path).exists() else []
        self._histories[name] = history
        checkpoint: Checkpoint | None = history[-1] if history else self._saved["progress"]
        extended = self._setup.extended
        return extended.checkpoint if extended and checkpoint is None else checkpoint

    def last(self, name: str) -> Checkpoint:
        """That of a fit that has ended."""
        checkpoint: Checkpoint = (self._histories[name] or [self._saved["progress"]])[-1]
        return checkpoint

    def record(self, name: str, checkpoint: Checkpoint) -> None:
        if name == OWN:
            self._log(checkpoint)
            self._saved["progress"] = checkpoint
            self._save(PROGRESS, self._saved)
        else:
            self._histories[name].append(checkpoint)
            self._save(_history_path(name), self._histories[name])

    def choice(self, choose: Callable[[], Choice]) -> Choice:
        if (self._folder / _CHOICE).exists():
            saved = self._load(_CHOICE, self._setup.trainer)
            return saved["chosen"], saved["tried"]
        chosen, tried = choose()
        self._save(_CHOICE, {"chosen": chosen, "tried": tried})
        return chosen, tried

    def log_winner(self, name: str) -> None:
        if name != OWN:
            for checkpoint in self._histories[name]:
                self._log(checkpoint)
            self._save(PROGRESS, self._saved)

    def judge(self, policy_of: Callable[[int], Levels]) -> tuple[list[Score], int]:
        """The judged sources' scores, and the queries that these took."""
        scorer, judged = self._sources.scorer, self._sources.judged
        if scorer is None or not judged:
            return [], 0
        tasks = [judged[place] for place in ranks.share(len(judged))]

        def score() -> tuple[list[Score], int]:
            before = scorer.queries
            scores = scorer.score(tasks, [policy_of(task) for task in tasks]) if tasks else []
            return scores, scorer.queries - before

        scores, spent = zip(*ranks.gathered(score), strict=True)
        return [*chain(*scores)], sum(spent)

    def _judge_levels(self, levels: Levels) -> tuple[list[Score], int]:
        if self._sources.journalled:  # Their policies are those of the finished prior.
            return [], 0
        horizon, scorer = self._setup.env.spec.horizon, self._sources.scorer
        # Each partial policy is evaluated from H, so a long horizon is only sampled.
        due = bool(levels) and len(levels) % -(-horizon // 10) == 0
        if len(levels) == horizon or (due and scorer and scorer.partial):
            return self.judge(lambda task: [q.select(slice(task, task + 1)) for q in levels])
        return [], 0

    def _log(self, checkpoint: Checkpoint) -> None:
        scores, spent = self._judge_levels(checkpoint.levels)
        spent += self.summary["evaluation_queries"]
        figures = mean_figures(scores)
        counts = {"evaluated_tasks": len(scores), "evaluation_queries": spent}
        self._saved["summary"] = figures | counts
        gaps = {f"gap/source/{name}": x for name, x in figures.items() if x is not None}
        for tag, value in {**checkpoint.figures, **gaps}.items():
            self._saved["points"].append((tag, value, checkpoint.position))
            self._board.scalar(tag, value, checkpoint.position)

    def _load(self, path: Path, trainer: Trainer) -> Any:
        blank = partial(copy.deepcopy, trainer.representation)
        return archive.load(self._folder / path, blank, self._setup.device)

    def _save(self, path: Path, value: Any) -> None:
        ranks.led(partial(archive.save, self._folder / path, value))


def mean_figures(scores: list[Score]) -> dict[str, float | None]:
    """The mean of each figure, or None where it is unknown for some task."""
    tables = [
        {"value": s.value, "gap": s.gap, "normalized_gap": s.normalized_gap, **s.extras}
        for s in scores
    ]
    columns = {name: [table[name] for table in tables] for name in (tables[0] if tables else ())}
    return {name: None if None in each else fmean(each) for name, each in columns.items()}


def _history_path(name: str) -> Path:
    return PROGRESS.with_stem(f"progress-{name}")
