"""The target stage of a run: solve and score every target by each method, at each budget."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from mtrl.access.journal import Journal, Replay, Section
from mtrl.access.meter import LimitError
from mtrl.core import ranks
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource
from mtrl.evaluation.coverage import CoverageMeter
from mtrl.evaluation.live import LiveEvaluator
from mtrl.evaluation.score import Levels, Score
from mtrl.experiment.results import Row, row_of, scored_row
from mtrl.experiment.setup import Setup
from mtrl.knowledge import Knowledge
from mtrl.linalg.confidence import lower_bound
from mtrl.methods.method import Method, Solution, solve_checked


def solve_targets(
    setup: Setup, knowledge: Knowledge, journal: Journal | None, advance: Callable[[], None]
) -> tuple[list[Row], dict[str, list[Policy]], list[str]]:
    """The rows of the results, each method's policies at its largest budget, and warnings."""
    assert setup.env.targets is not None
    places = ranks.share(len(setup.env.targets.access.indices))
    solve = partial(_solve_some, places, setup, knowledge, journal, advance)
    shares = [each for each in ranks.gathered(lambda: solve() if places else None) if each]
    rows: list[Row] = []
    policies: dict[str, list[Policy]] = {}
    for name, (_, budgets) in setup.attempts.items():
        for budget in budgets:
            if all((name, budget) in each.rows for each in shares):
                rows += [row for each in shares for row in each.rows[name, budget]]
        if all(name in each.policies for each in shares):
            policies[name] = [policy for each in shares for policy in each.policies[name]]
    return rows, policies, [text for each in shares for text in each.warnings]


@dataclass(frozen=True)
class _Solved:
    """Some targets' `rows`, by method and budget. See `solve_targets` for the rest."""

    rows: dict[tuple[str, int | None], list[Row]]
    policies: dict[str, list[Policy]]
    warnings: list[str]


def _solve_some(
    places: range,
    setup: Setup,
    knowledge: Knowledge,
    journal: Journal | None,
    advance: Callable[[], None],
) -> _Solved:
    """Solve the targets at these `places`.

    Calls that an interruption cut off count toward `target.limit`, so a resumed run can fall
    short of its allowance. What comes last then gives way.
    """
    env, targets = setup.env, setup.env.targets
    assert targets is not None
    access, warnings = targets.access.part(places), list[str]()

    def refit(method: Method, data: DataSource) -> Policy:
        return solve_checked(method, knowledge, data, None, setup.sampler)[0].policy

    def section(name: str) -> Journal | None:
        return journal and Section(journal, name)

    def solve(
        method: Method, budget: int | None, answers: Journal | None
    ) -> tuple[list[Solution], list[int]]:
        """The solutions, and the queries that each rests on."""
        tasks = access.open(answers)
        try:
            return solve_checked(method, knowledge, tasks, budget, setup.sampler), tasks.queries
        except LimitError as error:
            # Only a nested method can use what it has paid for at a smaller budget.
            if not method.nested(setup.sampler) or (budget or 0) <= error.excess:
                raise
            less = (budget or 0) - error.excess
            warnings.append(f"A budget of {budget} was cut to {less}. {error}")
            return solve(method, less, answers)

    def score(method: Method, solutions: list[Solution]) -> list[Score]:
        tasks, levels = access.indices, [each.policy.levels for each in solutions]
        if not targets.scorer.episodes:
            return targets.scorer.score(tasks, levels, partial(refit, method))
        pairs = zip(tasks, levels, strict=True)
        return [_played(partial(score_one, task, policy)) for task, policy in pairs]

    def score_one(task: int, policy: Levels) -> Score:
        return targets.scorer.score([task], [policy])[0]

    def yardstick_rows(name: str) -> list[Row]:
        play = cast(LiveEvaluator, targets.scorer).yardstick
        scores = (_played(partial(play, task, name)) for task in access.indices)
        return [
            scored_row(name, place, each, env.spec.horizon)
            for place, each in zip(places, scores, strict=True)
        ]

    solved = _Solved({}, {}, warnings)
    for name, (method, budgets) in setup.attempts.items():
        if method is None:
            solved.rows[name, 0] = yardstick_rows(name)
            advance()
            continue
        shared, nested = Replay(section(name)), method.nested(setup.sampler)
        for budget in reversed(budgets) if nested else budgets:
            try:
                answers = shared if nested else section(f"{name}/{budget}")
                solutions, counts = solve(method, budget, answers)
            except LimitError as error:
                if name == next(iter(setup.attempts)):
                    raise
                warnings.append(f"{name} is left out at a budget of {budget}. {error}")
                continue
            sampler = "logged" if budget is None else setup.job.choices.get("sampler", "custom")
            meter, scores = CoverageMeter(env.typical), score(method, solutions)
            for task, (solution, scored) in enumerate(zip(solutions, scores, strict=True)):
                # A log is its own budget, and is left unread at a budget of 0.
                spent, coverage = 0 if budget == 0 else counts[task], meter.measure(solution)
                size = spent if budget is None else budget
                proved = _with_value_low(solution, scored, knowledge.floor)
                row = row_of(name, places[task], size, spent, sampler, proved, scored, coverage)
                solved.rows.setdefault((name, budget), []).append(row)
            if budget == budgets[-1]:
                solved.policies[name] = [each.policy for each in solutions]
            advance()
    return solved


def _played(score: Callable[[], Score]) -> Score:
    try:
        return score()
    except LimitError:
        return Score(warnings=["target.limit left too few calls to evaluate it."])


def _with_value_low(solution: Solution, score: Score, floor: float | None) -> Solution:
    """Where no goal has been put to the proof, the episodes of the evaluation give the bound."""
    if solution.value_low is not None or floor is None or not score.returns:
        return solution
    lowest = min([floor, *(solution.returns or ())])
    return replace(solution, value_low=lower_bound(score.returns, lowest))
