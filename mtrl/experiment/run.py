"""One run, from its job to its finished folder."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

from mtrl.access.envs import EnvError
from mtrl.access.meter import LimitError
from mtrl.core import ranks
from mtrl.core.atomic import discard_drafts
from mtrl.core.errors import InputError
from mtrl.core.policy import Policy
from mtrl.evaluation.score import Score
from mtrl.experiment import terminal
from mtrl.experiment.config import Job
from mtrl.experiment.costs import announcement, spent, totals
from mtrl.experiment.dashboard import log_maze, log_results
from mtrl.experiment.forecast import forecast_of
from mtrl.experiment.results import Row, groups_of, row_of, theory_of, warnings_of
from mtrl.experiment.resumption import earlier_record, take_over
from mtrl.experiment.setup import Setup, prepare
from mtrl.experiment.source import learn
from mtrl.experiment.target import solve_targets
from mtrl.methods.method import Solution
from mtrl.rehearsal.driver import merge_advice
from mtrl.representations import Linear
from mtrl.runs import archive
from mtrl.runs.board import Board
from mtrl.runs.books import Books
from mtrl.runs.checkpoint import POLICIES, PROGRESS
from mtrl.runs.codecs import all_codecs
from mtrl.runs.folder import claim, needs_trust, recording_status, resume_command, write_json
from mtrl.runs.journal import JOURNALS


def run(job: Job, folder: Path, quiet: bool = False) -> None:
    """Make the run in `folder`. An unfinished run of the same job that is there is finished."""
    dry = job.config["dry_run"]
    earlier = {} if dry else earlier_record(job, folder)
    screen, setup = terminal.console(quiet or ranks.rank() > 0), prepare(job, folder, earlier)
    with setup.env.resources, ExitStack() as held:
        _announce(setup, screen)
        if not earlier or job.config["allow_edits"]:
            ranks.led(setup.env.check)
        if dry:
            return
        ranks.led(lambda: held.enter_context(claim(folder)))
        record, books = take_over(setup, folder)
        if ranks.rank():
            with _advising(job, folder, record):
                _work(setup, folder, books, Board(None), screen)
            return
        with recording_status(folder, record), closing(Board(folder / "tensorboard")) as board:
            with _advising(job, folder, record):
                results = _work(setup, folder, books, board, screen)
            results["warnings"] += [
                f"The code of {', '.join(edit)} was edited during the run."
                for edit in record["edits"]
            ]
            log_results(board, results, job.config)
            books.merge()
            write_json(folder / "results.json", results)
        books.discard()
        sources = setup.env.sources
        # `extend=` goes on from the last checkpoint, where that holds the sources' steps.
        if not (setup.model.learns_while_acting and sources and sources.journalled):
            for checkpoint in folder.glob(str(PROGRESS.with_stem("progress*"))):
                checkpoint.unlink()
        discard_drafts(folder)
        discard_drafts(folder / PROGRESS.parent)
    terminal.show_results(screen, results, setup, folder, needs_trust(record))


@contextmanager
def _advising(job: Job, folder: Path, record: Mapping[str, Any]) -> Iterator[None]:
    """Say how to go on after an error that the user can mend."""
    again = resume_command(folder, record)
    try:
        yield
    except LimitError as error:
        raise InputError(f"{error} To allow more: {again} target.limit=N") from None
    except EnvError as error:
        kept = "The steps so far are kept. " if job.config["target"]["journal"] else ""
        raise EnvError(
            f"{error}\n{kept}To go on: {again}\nIf you edit the env first, add allow_edits=true."
        ) from error


def _announce(setup: Setup, screen: Console) -> None:
    terminal.show_notes(screen, "Note", setup.notes)
    if setup.job.config["dry_run"]:
        for kind, count in totals(setup).items():
            screen.print(f"{kind} queries: {count:,}")
        # Scripts read the totals from standard output.
        screen = terminal.console(screen.quiet, stderr=True)
    because = f", as {setup.reason}" if setup.reason else ""
    screen.print(f"The model is {setup.model.name}{because}.", soft_wrap=True)
    for line in announcement(setup):
        screen.print(line, soft_wrap=True)


def _work(
    setup: Setup, folder: Path, books: Books, board: Board, screen: Console
) -> dict[str, Any]:
    config, env = setup.job.config, setup.env
    journal, rollouts, warnings = None, None, []
    if config["target"]["journal"]:
        journal, rollouts = map(books.journal, JOURNALS)
        for side in (env.sources, env.targets):
            if side and side.scorer:
                side.scorer.journal = rollouts
        warnings = journal.warnings + rollouts.warnings
        terminal.show_notes(screen, "Warning", warnings)
    with terminal.progress_bars(screen) as bars:
        setup, knowledge, source = learn(setup, folder, board, terminal.advancing(bars), rollouts)
        # The sources' share is counted in their checkpoints, so a resumed run reports the same.
        evaluation_queries = env.checked + source["evaluation_queries"]
        rows: list[Row] = []
        policies: dict[str, list[Policy]] = {}
        if env.targets is not None:
            bar = terminal.next_bar(
                bars, "Solving targets, by method and budget", setup.num_attempts
            )
            advance, scorer = partial(bars.advance, bar), env.targets.scorer
            rows, policies, cuts = solve_targets(setup, knowledge, journal, advance)
            for row in rows if env.targets.names else ():
                row["task_name"] = env.targets.names[row["task"]]
            evaluation_queries += sum(ranks.gathered(lambda: scorer.queries))
            warnings += cuts
        if env.targets is not None and not ranks.rank():
            log_maze(board, env.targets, policies)
    if knowledge.num_sources:
        zero_shot, *_ = policies.get("zero_shot") or [setup.method.zero_shot(knowledge, env.spec)]
        if knowledge.descriptors is None or "zero_shot" not in policies:
            policies["zero_shot"] = [zero_shot]
        if setup.job.untargeted_log:
            rows = [row_of("zero_shot", 0, 0, 0, None, Solution(zero_shot), Score(), [])]
    warnings += ranks.led(partial(_save, policies, setup, folder))
    forecast = forecast_of(setup, knowledge)
    notes = [*env.noticed[:1], *forecast.notes]
    terminal.show_notes(screen, "Note", notes)
    warnings += merge_advice(source.pop("warnings", []), forecast.warnings)
    if setup.job.choices.get("representation") != "auto":
        warnings += knowledge.priors[setup.model.name].warnings()
    groups, linear = groups_of(rows), isinstance(setup.trainer.representation, Linear)
    return {
        "seed": config["seed"],
        "source": source,
        "evaluation_queries": evaluation_queries,
        "cost": spent(setup, books),
        "forecast": forecast.points,
        "notes": [*setup.notes, *notes],
        "warnings": warnings_of(groups, prior=config["transfer"].get("prior", False)) + warnings,
        "theory": theory_of(groups, source, env.spec, linear),
        "rows": rows,
    }


def _save(policies: dict[str, list[Policy]], setup: Setup, folder: Path) -> list[str]:
    """Store the policies whose modules the run has a recipe for, and warn of the others."""
    saved, warnings = {}, []
    configured = type(setup.trainer.representation)
    self_contained = {codec.live for codec in all_codecs().values()}
    for name, tasks in policies.items():
        modules = {q.module for policy in tasks for q in policy.levels}
        others = (each for each in modules if type(each) not in self_contained)
        if all(type(each) is configured and each is not setup.env.true_features for each in others):
            saved[name] = [list(policy.levels) for policy in tasks]
        else:
            warnings.append(f"{name}: its policies are not saved, as their module has no recipe.")
    archive.save(folder / POLICIES, saved)
    return warnings
