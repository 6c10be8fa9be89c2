"""One run, from its job to its finished folder."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import torch
from rich.console import Console

from mtrl.core.errors import InputError
from mtrl.core.values import QFunction
from mtrl.evaluation.coverage import CoverageMeter
from mtrl.experiment import terminal
from mtrl.experiment.config import Job
from mtrl.experiment.dashboard import log_results
from mtrl.experiment.results import Row, groups_of, row_of, theory_of, warnings_of
from mtrl.experiment.setup import Setup, prepare
from mtrl.experiment.solvers import solver_for
from mtrl.experiment.source import PROGRESS, learn
from mtrl.knowledge import Knowledge
from mtrl.representations import Linear, RawInput
from mtrl.runs import archive
from mtrl.runs.board import Board
from mtrl.runs.checkpoint import POLICIES
from mtrl.runs.folder import claim, read_json, recording_status, write_json
from mtrl.runs.journal import JournalFile


def run(job: Job, folder: Path, quiet: bool = False) -> None:
    """Make the run in `folder`. An unfinished run of the same job that is there is finished."""
    screen, setup = terminal.console(quiet), prepare(job)
    with closing(setup.world):
        terminal.show_notes(screen, "Note", setup.world.notes)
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
    terminal.show_results(screen, results, job, folder)


def costs(setup: Setup) -> dict[str, int]:
    """How many queries the run would make. Episodes that end early make evaluation cheaper."""
    world = setup.world
    attempts = [budget for name in setup.methods for budget in setup.budgets(name)]
    each = sum(setup.method.cost(world.spec, budget) for budget in attempts if budget)
    judged = (setup.fits if setup.trainer.shared else 1) + setup.job.config["evaluation"]["alone"]
    return {
        "source": world.source_cost(),
        "target": each * len(world.target_ids),
        "evaluation": world.evaluation_cost(len(attempts), judged),
    }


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
    config, world = setup.job.config, setup.world
    journalled = config["target"]["journal"] and not setup.job.logged
    journal = JournalFile(folder / "journal.bin") if journalled else None
    sampler = "logged" if setup.job.logged else setup.job.choices.get("sampler", "custom")
    rows: list[Row] = []
    policies: dict[str, list[list[QFunction]]] = {}
    with terminal.progress_bars(screen) as bars:
        bar = bars.add_task("Learning features", total=setup.fits, visible=bool(setup.fits))
        checked = world.evaluation_queries()
        knowledge, source = learn(
            setup, folder, board, lambda step: bars.update(bar, completed=step)
        )
        # The source's share is counted in its checkpoints, so that a resumed run reports the same.
        counted = world.evaluation_queries() - checked
        bar = bars.add_task(
            "Solving targets", total=sum(len(setup.budgets(name)) for name in setup.methods)
        )
        for name in setup.methods:
            solver = solver_for(
                name, world, setup.trainer, setup.method, setup.sampler, partial(_known, knowledge)
            )
            for budget in setup.budgets(name):
                outcomes = world.attempt(solver, budget, journal)
                meter = CoverageMeter(world.typical)
                rows += [
                    row_of(name, task, outcome, sampler, meter)
                    for task, outcome in enumerate(outcomes)
                ]
                policies[name] = [list(outcome.solution.policy.levels) for outcome in outcomes]
                bars.advance(bar)

    picture = world.picture({name: tasks[0][0] for name, tasks in policies.items()})
    if picture is not None:
        board.image("representation/policy_on_the_maze", picture)
    policies.pop("zero_shot", None)  # It follows from the knowledge.
    if "oracle" in policies and type(policies["oracle"][0][0].features.module) not in (
        Linear,
        RawInput,
    ):
        del policies["oracle"]  # A user's own true features have no recipe to be rebuilt from.
    archive.save(folder / POLICIES, policies)
    groups, linear = groups_of(rows), isinstance(setup.trainer.representation, Linear)
    return {
        "seed": config["seed"],
        "source": source,
        "evaluation_queries": source["evaluation_queries"] + world.evaluation_queries() - counted,
        "notes": list(world.notes),
        "warnings": warnings_of(groups, prior=config["transfer"].get("prior", False)),
        "theory": theory_of(groups, source, world.spec, linear),
        "rows": rows,
    }


def _known(knowledge: Knowledge | None) -> Knowledge:
    assert knowledge is not None
    return knowledge
