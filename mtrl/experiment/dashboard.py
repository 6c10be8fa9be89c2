"""Which of a run's results go to TensorBoard, under which tags."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from mtrl.core.experience import INFO
from mtrl.core.policy import Policy
from mtrl.evaluation.exact import ExactEvaluator
from mtrl.experiment.environment import Targets
from mtrl.experiment.maze_picture import maze_picture
from mtrl.experiment.results import Group, groups_of, logged_task
from mtrl.experiment.vector_picture import vector_picture
from mtrl.report.outlook import outlooks_in
from mtrl.report.outlook_figure import drawable, outlook_figure
from mtrl.report.runs import VERDICTS
from mtrl.report.style import pixels_of
from mtrl.runs.board import Board

_BY_LEVEL = {
    "kappa/distribution": "kappa",
    "kappa/sample": "kappa_sample",
    "kappa/leverage": "leverage",
    "kappa/rank": "rank",
    "kappa/design_efficiency": "design_efficiency",
    "gap/by_level": "level_gap",
}
_BY_QUERIES = {
    "gap/by_queries": "gap",
    "gap/normalized_by_queries": "normalized_gap",
    "gap/bound_by_queries": "gap_bound",
    "gap/value_by_queries": "value",
    "gap/estimated_value_by_queries": "estimated_value",
    "gap/improvement_by_queries": "improvement",
    "kappa/vector_by_queries": "vector_kappa",
    "loss/bellman_by_queries": "bellman_error",
}


def log_results(board: Board, results: Mapping[str, Any], config: Mapping[str, Any]) -> None:
    """Log means over the target tasks. Curves over levels are those of the largest budget."""
    by_method: dict[str, dict[int, list[dict[str, Any]]]] = {}
    for group in groups_of(results["rows"]):
        # With a tolerance, each target spends its own number of queries.
        queries = round(group.mean("queries") or 0)
        by_method.setdefault(group.method, {}).setdefault(queries, []).extend(group.rows)
    final: dict[str, float | None] = {}
    for method, budgets in by_method.items():
        for queries in sorted(budgets):
            group = Group(method, budgets[queries])
            for tag, key in _BY_QUERIES.items():
                board.scalar(tag, group.mean(key), queries, method)
            verdicts = [row["verdict"] for row in group.rows if "improvement" not in row]
            for verdict in VERDICTS if any(verdicts) else ():
                share = verdicts.count(verdict) / len(verdicts)
                board.scalar(f"verdict/{verdict}", share, queries, method)
        if logged_task(group.rows[0]) is not None:
            group = Group(method, [row for rows in budgets.values() for row in rows])
        board.by_level("return/by_episode", _returns(group, results), method)
        for tag, key in _BY_LEVEL.items():
            board.by_level(tag, group.by_level(key), method)
        final |= {
            f"gap/final_{key}/{method}": group.mean(key)
            for key in ("normalized_gap", "value", "estimated_value")
        }
        final[f"kappa/final/{method}"] = group.worst_kappa
    for task in results["source"].get("per_task", ()):
        for key in task.keys() - {"name"}:
            board.scalar(f"source_{key.removeprefix(INFO)}/{task['name']}", task[key], 0)
    _log_forecast(board, results, config)
    _log_representation(board, results["source"].get("levels", []))
    if len(embeddings := results["source"].get("control", {}).get("embeddings", ())) > 1:
        board.image("representation/task_vectors", pixels_of(vector_picture(embeddings)))
    for name, value in (results["theory"] or {}).get("terms_up_to_constants", {}).items():
        board.scalar(f"representation/bound_up_to_constants/{name}", value, 0)
    board.finish(config, final)


def _returns(group: Group, results: Mapping[str, Any]) -> list[float | None]:
    """Beside methods that learn while acting, one that never learns has its value throughout."""
    longest = max(row.get("episodes", 0) for row in results["rows"])
    return [*group.returns] or [group.mean("value")] * longest


def log_maze(board: Board, targets: Targets, policies: Mapping[str, Sequence[Policy]]) -> None:
    """Draw the first target under each method's Q-function at level 1, if it has a map."""
    scorer, maze = targets.scorer, targets.maze
    if maze is not None and isinstance(scorer, ExactEvaluator):
        panels = {"optimal": scorer.optimum(targets.access.indices[0]).q_values[0]}
        for name, (policy, *_) in policies.items():
            q_values = policy.levels[0].at(scorer.observations(1))
            panels[name] = q_values.unflatten(0, (len(maze.cells), -1)).mean(1)
        board.image("representation/policy_on_the_maze", pixels_of(maze_picture(maze, panels)))


def _log_forecast(board: Board, results: Mapping[str, Any], config: Mapping[str, Any]) -> None:
    for point in results["forecast"] or ():
        for key in ("normalized_gap", "low", "high", "value", "value_low", "value_high"):
            board.scalar(f"forecast/{key}", point.get(key), point["budget"])
    if drawable(outlooks := outlooks_in(results, config)):
        board.image("forecast/bound_and_gap", pixels_of(outlook_figure(outlooks)))


def _log_representation(board: Board, levels: Sequence[Mapping[str, Any]]) -> None:
    for key in ("dim", "diversity", "balance", "divergence", "subspace_distance"):
        board.by_level(f"representation/{key}", [level[key] for level in levels])
    for number, level in enumerate(levels, 1):
        logarithms = [math.log10(value) for value in level["singular_values"] if value > 0]
        board.histogram("representation/log10_singular_values", logarithms, number)
        board.histogram("representation/principal_angles", level["principal_angles"], number)
    if levels:
        board.by_level("representation/singular_values_at_level_1", levels[0]["singular_values"])
