"""The source stage of a run: fit, rehearse and checkpoint, or take a pretrained run's result."""

import copy
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from mtrl.access.generative import Tasks
from mtrl.access.journal import Journal
from mtrl.access.logged import Logged
from mtrl.core import ranks
from mtrl.core.protocols import DataSource
from mtrl.data import Reused
from mtrl.evaluation import Score, diagnose
from mtrl.evaluation.score import Levels
from mtrl.experiment.control_stage import ControlStage
from mtrl.experiment.methods import fit_alone
from mtrl.experiment.setup import Setup, chosen_in
from mtrl.knowledge import Knowledge
from mtrl.learning.candidates import CANDIDATES, SAMPLE, first_candidate
from mtrl.learning.choice import choose
from mtrl.learning.logged import choose_on_log, enough
from mtrl.linalg.sizes import spaced
from mtrl.methods.online import tally_in
from mtrl.rehearsal.record import OWN
from mtrl.runs import archive
from mtrl.runs.board import Board
from mtrl.runs.checkpoint import KNOWLEDGE, MANIFEST, PROGRESS, Manifest
from mtrl.trainer import Progress, Trainer

_PRACTICE = "Rehearsing the agent"

# Is told what is under way, how much of it is done, and how much there is.
Advance = Callable[[str, int, int], None]


def learn(
    setup: Setup, folder: Path, board: Board, advance: Advance, journal: Journal | None
) -> tuple[Setup, Knowledge, dict[str, Any]]:
    """The setup with its class chosen, the knowledge, and the `source` entry of the results.

    The `journal` keeps the steps of live sources.
    """
    env = setup.env
    manifest = Manifest(env.spec, setup.training["representation"], env.layout)
    if setup.pretrained is not None:
        origin = setup.pretrained.manifest
        knowledge = setup.practised(setup.pretrained.knowledge, partial(advance, _PRACTICE))
        _store(
            folder, knowledge, replace(manifest, source_ids=origin.source_ids, source=origin.source)
        )
        summary = {**(origin.source or {}), "queries": 0, "evaluation_queries": 0}
        summary["pretrained_queries"] = (origin.source or {}).get("queries")
        return setup, knowledge, summary | _settings(setup, knowledge)
    if env.sources is None:
        ranks.led(partial(manifest.write, folder))
        return setup, Knowledge(env.spec, ()), {"tasks": 0, "queries": 0, "evaluation_queries": 0}

    kind = _Stage if env.spec.box is None else ControlStage
    stage = kind(setup, folder, board, advance)
    if not (folder / MANIFEST).exists():
        knowledge, summary = stage.run(journal)
        knowledge = setup.practised(knowledge, partial(advance, _PRACTICE))
        summary |= _settings(setup, knowledge)
        if isinstance(env.sources.access, Logged):
            summary["task_names"] = env.sources.access.log.task_names
        source_ids = [each for each in env.sources.access.fingerprints() if each]
        recipe = setup.having_chosen(chosen_in(summary)).training["representation"]
        _store(folder, knowledge, Manifest(env.spec, recipe, env.layout, source_ids, summary))
    # Stored tensors are laid out differently, which changes rounding. Going on from them gives
    # the same results as a run that is resumed, or that takes these features as pretrained.
    summary = dict(ranks.led(partial(Manifest.read, folder)).source or {})
    setup = setup.having_chosen(chosen_in(summary))
    blank = partial(copy.deepcopy, setup.trainer.representation)
    return setup, ranks.led(partial(archive.load, folder / KNOWLEDGE, blank, setup.device)), summary


def _store(folder: Path, knowledge: Knowledge, manifest: Manifest) -> None:
    ranks.led(partial(archive.save, folder / KNOWLEDGE, knowledge))
    ranks.led(partial(manifest.write, folder))


def _settings(setup: Setup, knowledge: Knowledge) -> dict[str, Any]:
    """The cells of an online agent, and the settings that its rehearsal chose."""
    if not setup.job.online or knowledge.control:
        return {}
    cells, practice = tally_in(knowledge).cells, knowledge.practice
    chosen = {"optimism": practice.optimism, "impatience": practice.impatience} if practice else {}
    return {"online": {"cells": len(cells), "exact": cells.exact, **chosen}}


class _Stage:
    """The fits of a run's candidates, each of which goes on from its checkpoint."""

    def __init__(self, setup: Setup, folder: Path, board: Board, advance: Advance) -> None:
        assert setup.env.sources is not None
        self._setup, self._sources = setup, setup.env.sources
        self._folder, self._board, self._advance = folder, board, advance
        self._histories: dict[str, list[Progress]] = {}
        self._saved: dict[str, Any] = {"progress": None, "points": [], "summary": {}}
        # The winning candidate is judged and logged anew, unless the choice is stored.
        own = OWN in setup.candidates and not setup.job.chooses_unplayed
        if (folder / PROGRESS).exists() and (own or (folder / MANIFEST).exists()):
            summary = Manifest.read(folder).source if (folder / MANIFEST).exists() else None
            self._saved = self.restore(
                PROGRESS, setup.having_chosen(chosen_in(summary or {})).trainer
            )
        for point in self._saved["points"]:
            board.scalar(*point)

    def restore(self, path: Path, trainer: Trainer) -> Any:
        blank = partial(copy.deepcopy, trainer.representation)
        return archive.load(self._folder / path, blank, self._setup.device)

    def _save(self, path: Path, value: Any) -> None:
        ranks.led(partial(archive.save, self._folder / path, value))

    def run(self, journal: Journal | None) -> tuple[Knowledge, dict[str, Any]]:
        setup, sources, script = self._setup, self._sources, self._setup.script
        if self._saved["progress"] is not None:
            # A task's first score also plays the random policy, which is already counted.
            self._judge_progress(self._saved["progress"].levels)
        data = sources.data(journal, partial(self._advance, "Exploring the sources"))
        choice: dict[str, Any] = {}
        if setup.job.chooses_unplayed:
            assert isinstance(data, Reused)
            data = data if setup.job.online else enough(data)
            name, tried = self._unplayed_choice(data)
            pin = CANDIDATES[name].overrides(setup.env.spec, **setup.training["trainer"])
            choice["representation"] = {"chosen": name, "pin": pin, "tried": tried}
            setup = setup.having_chosen(name)
            self._setup = replace(setup, candidates={name: setup.trainer})
            knowledge = self._fit(data, name, prior=True)
            for progress in self._histories[name]:
                self._log(progress)
            self._save(PROGRESS, self._saved)
        elif script is None:
            knowledge = self._fit(data, OWN, prior=True)
        else:
            assert isinstance(sources.access, Tasks)
            knowledge = choose(
                list(setup.candidates),
                partial(self._fit, data),
                sources.access,
                data,
                script,
                setup.method,
                setup.sampler,
                lambda name, done: self._advance(f"Rehearsing{_of(name)}", done, script.tasks),
            )
        if (found := knowledge.rehearsal) and found.chosen != OWN:
            for progress in self._histories[found.chosen]:
                self._log(progress)
            self._save(PROGRESS, self._saved)
            pin = CANDIDATES[found.chosen].overrides(setup.env.spec, **setup.training["trainer"])
            if knowledge.calibration and knowledge.calibration.directed:
                pin += " transfer.directed=true"
            choice["representation"] = {"chosen": found.chosen, "pin": pin, "tried": found.tried}
            setup = setup.having_chosen(found.chosen)
        seen = data.pairs(1).observations if setup.job.online else None
        typical = setup.env.typical(1) if seen is None else spaced(seen, SAMPLE)
        levels = diagnose(knowledge, typical, setup.env.true_features)
        summary = {
            "tasks": data.num_tasks,
            "queries": sources.cost,
            "samples": sources.samples or len(data.pairs(1)) // data.num_tasks,
            **choice,
            **self._saved["summary"],
            "levels": [asdict(level) for level in levels],
        }
        if setup.job.config["evaluation"]["alone"]:
            assert isinstance(data, Reused)
            alone = partial(fit_alone, setup.trainer, shared=setup.trainer.shared)
            scores, spent = self._judge(lambda task: alone(data.of_tasks(task)).levels)
            summary["alone"] = _mean_figures(scores)
            summary["evaluation_queries"] += spent
        return knowledge, summary

    def _unplayed_choice(self, data: Reused) -> tuple[str, dict[str, float]]:
        """The class for an online agent's cells, or the one that predicts a log best."""
        if self._setup.job.online:
            return first_candidate(data), {}
        advance = partial(self._advance, "Comparing features")
        return choose_on_log(data, lambda name: self._setup.having_chosen(name).trainer, advance)

    def _fit(self, data: DataSource, name: str, prior: bool = False) -> Knowledge:
        """The user's own class is judged and logged as it trains, and a candidate once it wins."""
        trainer, path = self._setup.candidates[name], PROGRESS.with_stem(f"progress-{name}")
        history = self._histories[name] = (
            self.restore(path, trainer) if (self._folder / path).exists() else []
        )
        advance = partial(self._advance, f"Learning{_of(name)} features")

        def report(progress: Progress) -> None:
            if name == OWN:
                self._log(progress)
                self._saved["progress"] = progress
                self._save(PROGRESS, self._saved)
            else:
                history.append(progress)
                self._save(path, history)
            advance(progress.step, self._setup.fits)

        resume = history[-1] if history else self._saved["progress"]
        advance(resume.step if resume else 0, self._setup.fits)
        return trainer.fit(data, prior=prior, resume=resume, on_progress=report)

    def _log(self, progress: Progress) -> None:
        (scores, spent), saved = self._judge_progress(progress.levels), self._saved
        spent += saved["summary"].get("evaluation_queries", 0)
        figures = _mean_figures(scores)
        saved["summary"] = {**figures, "evaluated_tasks": len(scores), "evaluation_queries": spent}
        points = {f"loss/source/{name}": value for name, value in progress.fit.losses.items()}
        points |= {f"gap/source/{name}": x for name, x in figures.items() if x is not None}
        for tag, value in points.items():
            saved["points"].append((tag, value, progress.step))
            self._board.scalar(tag, value, progress.step)

    def _judge(self, policy_of: Callable[[int], Levels]) -> tuple[list[Score], int]:
        """The judged sources' scores, and the queries that these took."""
        scorer, judged = self._sources.scorer, self._sources.judged
        if scorer is None or not judged:
            return [], 0

        def judge() -> tuple[list[Score], int]:
            before, policies = scorer.queries, [policy_of(task) for task in own]
            return scorer.score(own, policies) if own else [], scorer.queries - before

        own = [judged[place] for place in ranks.share(len(judged))]
        scores, spent = zip(*ranks.gathered(judge), strict=True)
        return [*chain(*scores)], sum(spent)

    def _judge_progress(self, levels: Levels) -> tuple[list[Score], int]:
        horizon, scorer = self._setup.env.spec.horizon, self._sources.scorer
        # Each partial policy is evaluated from H, so a long horizon is only sampled.
        due = len(levels) % -(-horizon // 10) == 0
        if len(levels) == horizon or (due and scorer and scorer.partial):
            return self._judge(lambda task: [q.select(slice(task, task + 1)) for q in levels])
        return [], 0


def _of(name: str) -> str:
    return "" if name == OWN else f" {name}"


def _mean_figures(scores: list[Score]) -> dict[str, float | None]:
    """The mean of each figure, or None where it is unknown for some task."""
    tables = [
        {"value": s.value, "gap": s.gap, "normalized_gap": s.normalized_gap, **s.extras}
        for s in scores
    ]
    columns = {name: [table[name] for table in tables] for name in (tables[0] if tables else ())}
    return {name: None if None in each else fmean(each) for name, each in columns.items()}
