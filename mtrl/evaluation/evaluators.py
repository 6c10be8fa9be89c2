"""The most exact evaluation that a simulator allows."""

from mtrl.access.meter import Meter
from mtrl.core.policy import Policy
from mtrl.core.simulator import HasTables, Simulator
from mtrl.evaluation.exact import ExactEvaluator
from mtrl.evaluation.rollouts import RolloutEvaluator
from mtrl.evaluation.score import Score, Scorer


def evaluator_for(
    simulator: Simulator, seed: int, episodes: int, meter: Meter | None = None
) -> Scorer:
    if isinstance(simulator, HasTables):
        return ExactEvaluator(simulator, seed)
    return RolloutEvaluator(simulator, seed, episodes, meter)


def evaluate(
    simulator: Simulator, task: int, policy: Policy, seed: int = 0, episodes: int = 100
) -> Score:
    """Score a policy by dynamic programming or, without tables, by `episodes` rollouts."""
    return evaluator_for(simulator, seed, episodes).score([task], [policy.levels])[0]
