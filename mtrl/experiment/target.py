"""The target stage of a run: solve and score every target by each method, at each budget."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from mtrl.access.generative import Journal
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource
from mtrl.evaluation.coverage import CoverageMeter
from mtrl.evaluation.score import Score
from mtrl.experiment.results import Row, row_of
from mtrl.experiment.setup import Setup
from mtrl.knowledge import Knowledge
from mtrl.methods.method import Method, Solution, solve_checked
from mtrl.runs.journal import JournalFile, Replay, Section


def solve_targets(
    setup: Setup, knowledge: Knowledge, folder: Path, advance: Callable[[], None]
) -> tuple[list[Row], dict[str, list[Policy]]]:
    """The rows of the results, and each method's policies at its largest budget."""
    env, targets = setup.env, setup.env.targets
    if targets is None:
        alone = Solution(setup.method.zero_shot(knowledge, env.spec))
        return [row_of("zero_shot", 0, 0, 0, None, alone, Score(), [])], {}

    def refit(method: Method, data: DataSource) -> Policy:
        return solve_checked(method, knowledge, data, None, setup.sampler)[0].policy

    def section(name: str) -> Journal | None:
        return file and Section(file, name)

    file = JournalFile(folder / "journal.bin") if setup.job.config["target"]["journal"] else None
    rows: list[Row] = []
    policies = {}
    for name, (method, budgets) in setup.attempts.items():
        found: dict[int | None, list[Row]] = {budget: [] for budget in budgets}
        shared, nested = Replay(section(name)), method.nested(setup.sampler)
        for budget in reversed(budgets) if nested else budgets:
            tasks = targets.access.open(shared if nested else section(f"{name}/{budget}"))
            solutions = solve_checked(method, knowledge, tasks, budget, setup.sampler)
            levels = [each.policy.levels for each in solutions]
            scores = targets.scorer.score(targets.access.indices, levels, partial(refit, method))
            sampler = "logged" if budget is None else setup.job.choices.get("sampler", "custom")
            meter, counts = CoverageMeter(env.typical), tasks.queries
            for task, (solution, score) in enumerate(zip(solutions, scores, strict=True)):
                # A log is its own budget, and is left unread at a budget of 0.
                spent, coverage = 0 if budget == 0 else counts[task], meter.measure(solution)
                size = spent if budget is None else budget
                row = row_of(name, task, size, spent, sampler, solution, score, coverage)
                found[budget].append(row)
            if budget == budgets[-1]:
                policies[name] = [each.policy for each in solutions]
            advance()
        rows += [row for own in found.values() for row in own]
    return rows, policies
