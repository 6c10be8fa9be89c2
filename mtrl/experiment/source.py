"""A run's source stage: learn with checkpoints and store, or take a pretrained run's result."""

import copy
from dataclasses import asdict, replace
from functools import partial
from itertools import starmap, zip_longest
from pathlib import Path
from typing import Any

from mtrl.access.episodic import LiveTasks
from mtrl.access.journal import Journal
from mtrl.access.protocol import use_origin
from mtrl.core import ranks
from mtrl.core.protocols import Advance
from mtrl.evaluation import Score, diagnose
from mtrl.evaluation.yardsticks import check_sources, entry_of, learning_curve
from mtrl.experiment.environment import Sources
from mtrl.experiment.methods import fit_alone
from mtrl.experiment.origin import keep_origin, present_layout
from mtrl.experiment.recorder import RunRecorder, mean_figures
from mtrl.experiment.setup import Setup, chosen_in
from mtrl.knowledge import Knowledge
from mtrl.learning.candidates import CANDIDATES, SAMPLE
from mtrl.learning.stage import Learned, SourceStage, rehearse_prior
from mtrl.linalg.sizes import spaced
from mtrl.rehearsal.record import OWN
from mtrl.runs import archive
from mtrl.runs.board import Board
from mtrl.runs.checkpoint import KNOWLEDGE, MANIFEST, Manifest


def learn(
    setup: Setup, folder: Path, board: Board, advance: Advance, journal: Journal | None
) -> tuple[Setup, Knowledge, dict[str, Any]]:
    """The setup with its class chosen, the knowledge, and the `source` entry of the results.

    The `journal` keeps the steps of live sources.
    """
    env, model = setup.env, setup.model
    recipe = setup.training["representation"]
    keep_origin(env, folder)
    manifest = Manifest(env.spec, recipe, present_layout(env), model=setup.job.config["model"])
    if setup.pretrained is not None:
        origin = setup.pretrained.manifest
        knowledge = _borrow(setup, setup.pretrained.knowledge, advance)
        lent = replace(origin, spec=env.spec, representation=recipe, layout=env.layout)
        _store(folder, knowledge, lent)
        summary = {**(origin.source or {}), "queries": 0, "evaluation_queries": 0}
        summary["pretrained_queries"] = (origin.source or {}).get("queries")
        return setup, knowledge, summary | _about_model(setup, knowledge)
    if env.sources is None:
        ranks.led(partial(manifest.write, folder))
        knowledge = Knowledge(env.spec, {model.name: model.scratch(env.spec)})
        summary = {"tasks": 0, "queries": 0, "evaluation_queries": 0}
        return setup, knowledge, summary | _about_model(setup, knowledge)

    recorder = RunRecorder(setup, env.sources, folder, board)
    if not (folder / MANIFEST).exists():
        work = partial(_learn, setup, env.sources, recorder, advance, journal)
        alone = model.learns_while_acting and not _can_be_shared(env.sources)
        knowledge, summary = ranks.led(work) if alone else work()
        manifest = replace(
            manifest,
            representation=setup.having_chosen(chosen_in(summary)).training["representation"],
            layout=present_layout(env),
            source_ids=[each for each in env.sources.access.fingerprints() if each],
            source=summary | _about_model(setup, knowledge),
        )
        _store(folder, knowledge, manifest)
    # Stored tensors are laid out differently, which changes rounding. Going on from them gives
    # the same results as a run that is resumed, or that takes these features as pretrained.
    manifest = ranks.led(partial(Manifest.read, folder))
    use_origin(env.targets and env.targets.access, manifest.layout)
    summary = dict(manifest.source or {})
    setup = setup.having_chosen(chosen_in(summary))
    blank = partial(copy.deepcopy, setup.trainer.representation)
    knowledge = ranks.led(partial(archive.load, folder / KNOWLEDGE, blank, setup.device))
    return setup, knowledge, summary | _about_model(setup, knowledge)


def _can_be_shared(sources: Sources) -> bool:
    """Whether each rank can play sources of its own, although up to half are held out.

    Observations with a large offset get an origin from the first episode, which only one sees.
    """
    tasks = sources.access
    if not isinstance(tasks, LiveTasks) or not 1 < ranks.size() <= len(tasks) // 2:
        return False
    if tasks.envs.knows_origin:
        return True

    def needs_no_origin() -> bool:
        tasks.envs.reset(tasks.indices[0], seed=0)
        return tasks.envs.knows_origin

    if shared := ranks.led(needs_no_origin):
        tasks.use_origin(None)
    return shared


def _store(folder: Path, knowledge: Knowledge, manifest: Manifest) -> None:
    ranks.led(partial(archive.save, folder / KNOWLEDGE, knowledge))
    ranks.led(partial(manifest.write, folder))


def _episodes(setup: Setup) -> list[int]:
    """The budgets at which an agent is to be rehearsed, if the run has one."""
    return setup.budgets if setup.job.unit == "episodes" else []


def _borrow(setup: Setup, knowledge: Knowledge, advance: Advance) -> Knowledge:
    """Pretrained `knowledge`, with an agent that is rehearsed for this run's budgets."""
    config, episodes = setup.job.config, _episodes(setup)
    knowledge = replace(knowledge, model=None if setup.reason else setup.model.name)
    tasks, earlier = config["rehearsal"]["tasks"], knowledge.rehearsals.get(setup.model.name)
    if not episodes or (earlier and tasks == "auto" and earlier.budgets[-1] == episodes[-1]):
        return knowledge
    return rehearse_prior(knowledge, episodes, tasks, config["seed"], advance)


def _learn(
    setup: Setup, sources: Sources, recorder: RunRecorder, advance: Advance, journal: Journal | None
) -> tuple[Knowledge, dict[str, Any]]:
    recorder.catch_up()
    learned = SourceStage(
        model=setup.model,
        sources=sources.access.open(journal if sources.journalled else None),
        trainers=setup.trainers,
        sampling=sources.sampling,
        script=setup.script,
        episodes=_episodes(setup),
        seed=setup.job.config["seed"],
        advance=advance,
        recorder=recorder,
    ).run()
    recorder.log_winner(learned.chosen)
    data, tasks = learned.data, len(sources.access.indices)
    summary = {
        "tasks": tasks,
        "queries": sources.cost,
        "samples": sources.sampling.samples or len(data.pairs(1)) // tasks,
        **_about_choice(setup, learned),
        **recorder.summary,
        "levels": _diagnose(setup, learned),
    }
    if sources.journalled:
        summary |= _score_live(setup, sources, recorder, learned)
    if sources.names:
        summary["task_names"] = sources.names
    if setup.job.config["evaluation"]["alone"]:
        trainer = setup.having_chosen(learned.chosen).trainer
        alone = partial(fit_alone, trainer, shared=trainer.shared)
        scores, spent = recorder.judge(lambda task: alone(data.of_tasks(task)).levels)
        summary["alone"] = mean_figures(scores)
        summary["evaluation_queries"] += spent
    return learned.knowledge, summary


def _score_live(
    setup: Setup, sources: Sources, recorder: RunRecorder, learned: Learned
) -> dict[str, Any]:
    """Each live source's own policy beside its yardsticks, and the `warnings` that follow."""
    model, checkpoint = setup.model, recorder.last(learned.chosen)
    prior = learned.knowledge.priors[model.name]
    scores, spent = recorder.judge(lambda task: prior.source_policy(task).levels)
    curve = []
    if (on_policy := model.on_policy(checkpoint, prior)) is not None:
        curve = learning_curve(model.transitions(checkpoint, learned.data), on_policy, prior.spec)
    names = sources.names or map(str, sources.access.indices)
    return {
        **mean_figures(scores),
        "evaluated_tasks": len(scores),
        "evaluation_queries": spent,
        "per_task": list(starmap(entry_of, zip_longest(names, scores, fillvalue=Score()))),
        "warnings": list(check_sources(scores, curve)),
    }


def _about_choice(setup: Setup, learned: Learned) -> dict[str, Any]:
    if learned.chosen == OWN:
        return {}
    pin = CANDIDATES[learned.chosen].overrides(setup.env.spec, **setup.training["trainer"])
    rehearsal = learned.knowledge.rehearsal
    if rehearsal and rehearsal.settings.get("directed"):
        pin += " transfer.directed=true"
    return {"representation": {"chosen": learned.chosen, "pin": pin, "tried": learned.tried}}


def _diagnose(setup: Setup, learned: Learned) -> list[dict[str, Any]]:
    if not learned.knowledge.features:
        return []
    if _episodes(setup):  # Tasks that are played show no state for free.
        typical = spaced(learned.data.pairs(1).observations, SAMPLE)
    else:
        typical = setup.env.typical(1)
    return list(map(asdict, diagnose(learned.knowledge, typical, setup.env.true_features)))


def _about_model(setup: Setup, knowledge: Knowledge) -> dict[str, Any]:
    name = setup.model.name
    entries: dict[str, Any] = {}
    description = ""
    if knowledge.num_sources:
        entries, description = knowledge.priors[name].summary(knowledge.rehearsals.get(name))
        entries["dim"] = next(iter(knowledge.priors.values())).source_policy(0).levels[0].dim
    return entries | {"model": {"name": name, "reason": setup.reason, "description": description}}
