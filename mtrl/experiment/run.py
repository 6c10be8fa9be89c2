"""One run, from its job to its finished folder."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import torch
from rich.console import Console

from mtrl.core.errors import InputError
from mtrl.core.policy import Policy
from mtrl.experiment import terminal
from mtrl.experiment.config import Job
from mtrl.experiment.dashboard import log_maze, log_results
from mtrl.experiment.results import groups_of, theory_of, warnings_of
from mtrl.experiment.setup import Setup, prepare
from mtrl.experiment.source import PROGRESS, learn
from mtrl.experiment.target import solve_targets
from mtrl.representations import Linear, RawInput
from mtrl.runs import archive
from mtrl.runs.board import Board
from mtrl.runs.checkpoint import POLICIES
from mtrl.runs.folder import claim, read_json, recording_status, write_json


def run(job: Job, folder: Path, quiet: bool = False) -> None:
    """Make the run in `folder`. An unfinished run of the same job that is there is finished."""
    screen, setup = terminal.console(quiet), prepare(job)
    with setup.env.resources:
        terminal.show_notes(screen, "Note", setup.env.notes)
        if job.config["dry_run"]:
            for kind, count in costs(setup).items():
                screen.print(f"{kind} queries: {count:,}")
            return
        with claim(folder):
            record = _record(setup, folder)
            with recording_status(folder, record), closing(Board(folder / "tensorboard")) as board:
                results = _work(setup, folder, board, screen)
                log_results(board, results, job.config)
                write_json(folder / "results.json", results)
            for leftover in (
                folder / PROGRESS,
                *folder.glob("*.part"),
                *folder.glob("checkpoint/*.part"),
            ):
                leftover.unlink(missing_ok=True)
    terminal.show_results(screen, results, job, folder, targeted=setup.env.targets is not None)


def costs(setup: Setup) -> dict[str, int]:
    """How many queries the run would make. Episodes that end early make evaluation cheaper."""
    env, sources, targets = setup.env, setup.env.sources, setup.env.targets
    total = {"source": sources.cost if sources else 0, "target": 0, "evaluation": env.checked}
    if sources and sources.scorer:
        fits = setup.fits if setup.trainer.shared else 1
        fits += setup.job.config["evaluation"]["alone"]
        total["evaluation"] += sources.scorer.cost(sources.judged, fits)
    if targets:
        tasks = targets.access.indices
        for method, budgets in setup.attempts.values():
            paid = filter(None, budgets[-1:] if method.nested(setup.sampler) else budgets)
            total["target"] += len(tasks) * sum(method.cost(env.spec, budget) for budget in paid)
        total["evaluation"] += targets.scorer.cost(tasks, setup.num_attempts)
    return total


def _record(setup: Setup, folder: Path) -> dict[str, Any]:
    """The content of run.json, once it is clear that writing it would lose nothing."""
    record = setup.record()
    if not (folder / "run.json").exists():
        if any((folder / name).exists() for name in ("results.json", "checkpoint", "tensorboard")):
            raise InputError(f"{folder} already holds results. Choose another hydra.run.dir.")
        return record
    earlier = read_json(folder / "run.json")
    if earlier.get("status") == "finished":
        raise InputError(
            f"{folder} holds a finished run, which is never overwritten. "
            "Choose another hydra.run.dir."
        )
    if "config" not in earlier:
        return record
    may_change = {"trust": None, "device": None}
    if {**earlier["config"], **may_change} != {**record["config"], **may_change}:
        raise InputError(
            f"{folder} holds another, unfinished run. Finish it with resume=, "
            "or choose another hydra.run.dir."
        )
    if (earlier["inputs"], earlier["pretrained"]) != (record["inputs"], record["pretrained"]):
        raise InputError(
            f"The input files or the pretrained run of {folder} have changed since it started."
        )
    # Sums depend on how they are split over threads.
    torch.set_num_threads(earlier["threads"])
    return record | {"threads": earlier["threads"]}


def _work(setup: Setup, folder: Path, board: Board, screen: Console) -> dict[str, Any]:
    config, env = setup.job.config, setup.env
    with terminal.progress_bars(screen) as bars:
        bar = bars.add_task("Learning features", total=setup.fits, visible=bool(setup.fits))
        knowledge, source = learn(
            setup, folder, board, lambda step: bars.update(bar, completed=step)
        )
        bar = bars.add_task("Solving targets", total=setup.num_attempts, visible=bool(env.targets))
        rows, policies = solve_targets(setup, knowledge, folder, partial(bars.advance, bar))
    # The sources' share is counted in their checkpoints, so that a resumed run reports the same.
    evaluation_queries = env.checked + source["evaluation_queries"]
    if env.targets is not None:
        evaluation_queries += env.targets.scorer.queries
        log_maze(board, env.targets, policies)
    if knowledge.sources:
        policies["zero_shot"] = [setup.method.zero_shot(knowledge, env.spec)]
    unsaved = _save(policies, setup, folder)
    groups, linear = groups_of(rows), isinstance(setup.trainer.representation, Linear)
    return {
        "seed": config["seed"],
        "source": source,
        "evaluation_queries": evaluation_queries,
        "notes": list(env.notes),
        "warnings": warnings_of(groups, prior=config["transfer"].get("prior", False)) + unsaved,
        "theory": theory_of(groups, source, env.spec, linear),
        "rows": rows,
    }


def _save(policies: dict[str, list[Policy]], setup: Setup, folder: Path) -> list[str]:
    """Store the policies whose modules the run has a recipe for, and warn of the others."""
    saved, warnings, own = {}, [], type(setup.trainer.representation)
    for name, tasks in policies.items():
        modules = {q.features.module for policy in tasks for q in policy.levels}
        others = (each for each in modules if type(each) not in (Linear, RawInput))
        if all(type(each) is own and each is not setup.env.true_features for each in others):
            saved[name] = [list(policy.levels) for policy in tasks]
        else:
            warnings.append(f"{name}: its policies are not saved, as their module has no recipe.")
    archive.save(folder / POLICIES, saved)
    return warnings
