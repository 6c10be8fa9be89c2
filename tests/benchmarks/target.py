"""A family's new task, and the one evaluation that judges every method's policy on it."""

import torch
from torch import nn

from mtrl.cli.compose import compose
from mtrl.core.actions import Discrete
from mtrl.core.features import FeatureMap
from mtrl.core.values import QFunction
from mtrl.data import Schedule, Tasks
from mtrl.evaluation.exact import ExactEvaluator
from mtrl.experiment.family import build_simulator
from mtrl.samplers import Uniform

GOAL = 0.05
# What each family needs beyond the `mtrl` command's defaults.
FAMILIES = {"noisy_grid": [], "frozen_lake": [], "digit_maze": ["representation=mlp"]}


class Target:
    """The first held-out task of `mtrl env=FAMILY seed=SEED`."""

    def __init__(self, family, seed):
        overrides = [f"env={family}", f"seed={seed}", "target.tasks=1", "device=cpu"]
        self.seed, self.job = seed, compose([*overrides, *FAMILIES[family]])
        self.simulator = build_simulator(self.job.config, torch.device("cpu"))
        self.spec, self.index = self.simulator.spec, self.simulator.num_tasks - 1
        self._evaluator = ExactEvaluator(self.simulator, seed)

    def tasks(self):
        return Tasks(self.simulator, [self.index], self.seed, "target")

    def uniform_queries(self, budget):
        """Transitions from uniformly drawn states and actions."""
        return Schedule().query(self.tasks(), budget, Uniform(), source=True).transitions(1)

    def gap(self, levels):
        """The normalised gap of the policy that is greedy in a `QFunction` at each level."""
        return self._evaluator.score([self.index], [levels])[0].normalized_gap

    def peer_gap(self, levels):
        """Likewise for a function from observations `[B, ...]` to Q `[B, A]` at each level."""
        actions = self.spec.num_actions
        heads = torch.eye(actions, dtype=torch.float64)[None]
        wrapped = {q: QFunction(FeatureMap(_Calling(q), Discrete(actions)), heads) for q in levels}
        return self.gap([wrapped[q] for q in levels])


class _Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self._function = function

    def forward(self, observations):
        return torch.as_tensor(self._function(observations))
