"""A transfer method of your own. From this folder:

mtrl transfer=custom transfer._target_=custom_method.FadingRidge +transfer.strength=0.5
"""

from mtrl.fitters import Frozen
from mtrl.methods import Method, fitted_q, query_targets


class FadingRidge(Method):
    """Ridge heads whose penalty fades as a target's transitions grow in number."""

    def __init__(self, strength=1.0):
        self.strength = strength

    def solve(self, knowledge, targets, budget, sampler):
        """One solution for each target, from `budget` queries of it or from its log."""
        solutions = []
        for data in query_targets(knowledge, targets, budget, sampler):
            ridge = self.strength / len(data.transitions(level=1))
            solutions += fitted_q(knowledge, data, Frozen(ridge))
        return solutions
