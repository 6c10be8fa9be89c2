"""The source stage of a run with continuous actions: rounds of learning, each with a checkpoint."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mtrl.access.episodic import LiveTasks
from mtrl.access.journal import Journal
from mtrl.core import ranks
from mtrl.data import Reused
from mtrl.experiment.setup import Setup
from mtrl.knowledge import Knowledge
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.rounds import LiveRounds, Round, fixed_rounds
from mtrl.runs import archive
from mtrl.runs.board import Board
from mtrl.runs.checkpoint import PROGRESS

_LEARNING = "Learning to act"


class ControlStage:
    """Goes on from its last finished round. `advance` is told how much of some work is done."""

    def __init__(
        self, setup: Setup, folder: Path, board: Board, advance: Callable[[str, int, int], None]
    ) -> None:
        self._setup, self._path, self._board = setup, folder / PROGRESS, board
        self._advance = partial(advance, _LEARNING)
        self._saved: dict[str, Any] = {"round": None, "points": []}
        if self._path.exists():
            blank = partial(copy.deepcopy, setup.trainer.representation)
            self._saved = archive.load(self._path, blank, setup.device)
        for point in self._saved["points"]:
            board.scalar(*point)

    def run(self, journal: Journal | None) -> tuple[Knowledge, dict[str, Any]]:
        """One pilot learns from every step as it comes, so one rank does all of this."""
        return ranks.led(partial(self._run, journal))

    def _run(self, journal: Journal | None) -> tuple[Knowledge, dict[str, Any]]:
        saved, sources = self._saved, self._setup.env.sources
        assert sources is not None
        for found in self._rounds(sources.access.open(journal), sources.samples or 0):
            step = len(found.collected.rows) if found.collected else found.step
            for tag, value in found.figures.items():
                saved["points"].append((tag, value, step))
                self._board.scalar(tag, value, step)
            saved["round"] = found
            archive.save(self._path, saved)
        control, rehearsal = saved["round"].control, saved["round"].rehearsal
        knowledge = Knowledge(self._setup.env.spec, (), rehearsal=rehearsal, control=control)
        varies, tasks = control.prior.varies, knowledge.num_sources
        parts = {"dynamics": varies[:-2].any(), "rewards": varies[-2], "endings": varies[-1]}
        return knowledge, {
            "tasks": tasks,
            "queries": sources.cost,
            "samples": sources.samples or sum(sources.access.open().queries) // tasks,
            "evaluation_queries": 0,
            "levels": [],
            "control": {
                "dim": control.model.feature_dim,
                "varies": [name for name, differs in parts.items() if differs],
                "depth": control.depth,
                "tried": dict(rehearsal.tried) if rehearsal else {},
            },
        }

    def _rounds(self, sources: object, samples: int) -> Iterator[Round]:
        config, resume = self._setup.job.config, self._saved["round"]
        module = self._setup.trainer.representation
        if isinstance(sources, LiveTasks):
            rehearsed = config["rehearsal"]["tasks"]
            rounds = LiveRounds(module, sources, samples, NeuralConfig(), rehearsed, self._advance)
            yield from rounds.run(resume)
            return
        assert isinstance(sources, Reused)
        rows = sources.transitions(1)
        for found in fixed_rounds(
            module, sources.spec, rows, config["seed"], NeuralConfig(), resume
        ):
            self._advance(found.step, found.steps)
            yield found
