"""The most exact evaluation that a simulator allows."""

from mtrl.access.meter import Meter
from mtrl.core.errors import check_int
from mtrl.core.policy import Policy
from mtrl.core.simulator import HasTables, Simulator
from mtrl.evaluation.exact import ExactEvaluator
from mtrl.evaluation.rollouts import RolloutEvaluator
from mtrl.evaluation.score import Score, Scorer
from mtrl.files.layout import Layout


def evaluator_for(
    simulator: Simulator,
    seed: int,
    episodes: int,
    meter: Meter | None = None,
    layout: Layout | None = None,
) -> Scorer:
    """The `layout` has the origin that the scored levels expect, if any."""
    if isinstance(simulator, HasTables):
        return ExactEvaluator(simulator, seed, layout)
    return RolloutEvaluator(simulator, seed, episodes, meter, layout)


def evaluate(
    simulator: Simulator, task: int, policy: Policy, seed: int = 0, episodes: int = 100
) -> Score:
    """Score a policy by dynamic programming or, without tables, by `episodes` rollouts."""
    task, spec = check_int("task", task, 0, simulator.num_tasks - 1), simulator.spec
    # Tables score a shorter policy from the level at which it begins.
    fewest = 1 if isinstance(simulator, HasTables) or simulator.episode_length else spec.horizon
    most = spec.horizon if isinstance(simulator, HasTables) else None
    check_int("The policy's horizon", len(policy.levels), fewest, most)
    scorer = evaluator_for(simulator, seed, episodes, layout=policy.layout)
    return scorer.score([task], [policy.levels])[0]
