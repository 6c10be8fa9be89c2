"""A fourth model: the target is one of the sources, and its Bellman errors tell which.

    cd examples && mtrl model=custom model._target_=custom_model.PolicyReuse env=linear_mdp

That is all that a model needs. The trainer, its checkpoints, the rehearsal, the choice of queries,
scoring, storage and export are those of the built-in ones.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from pydantic import Field

from mtrl import Policy
from mtrl.models import Assessment, Codec, FeatureModel, ModelConfig, Prior, TaskBelief


class ReuseConfig(ModelConfig):
    noise: float = Field(1.0, gt=0)
    """The standard deviation of a Bellman error under the right source."""


class PolicyReuse(FeatureModel):
    name = "policy_reuse"
    config_type = ReuseConfig
    unit = "queries"
    settings: ClassVar = {"queries": ()}
    bounded = False

    @classmethod
    def codecs(cls):
        return {**super().codecs(), "SourceMixture": Codec(SourceMixture, "model spec sources")}

    def prior(self, checkpoint, data):
        return SourceMixture(self, data.spec, checkpoint.levels)


class SourceMixture(Prior):
    """Every source is equally likely. `sources` are their Q-functions at each level."""

    def __init__(self, model, spec, sources):
        super().__init__(model, spec, len(sources[0].heads))
        self.sources = sources

    def belief(self, learner, seed, typical):
        return Weights(self, torch.zeros(self.num_sources, dtype=torch.float64))

    def source_policy(self, task):
        return Policy(self.spec, [q.select([task]) for q in self.sources])

    def without(self, tasks):
        rest = [task for task in range(self.num_sources) if task not in tasks]
        return SourceMixture(self.model, self.spec, [q.select(rest) for q in self.sources])


@dataclass(frozen=True)
class Weights(TaskBelief):
    """The `log_likelihoods [T]` of the sources."""

    prior: SourceMixture
    log_likelihoods: torch.Tensor

    def condition(self, data):
        rows, later = data.transitions(1), self.prior.sources[1:]
        ahead = later[0](rows.next_observations) * ~rows.terminated if later else 0.0
        errors = (
            self._q(rows.observations, rows.actions) - rows.rewards - data.spec.discount * ahead
        )
        evidence = -(errors / self.prior.model.config.noise).square().sum(1) / 2
        return replace(self, log_likelihoods=self.log_likelihoods + evidence)

    def information(self, observations, actions):
        values, weights = self._q(observations, actions), self.log_likelihoods.softmax(0)
        return weights @ (values - weights @ values).square()

    def plan(self):
        weights = self.log_likelihoods.softmax(0)
        levels = [
            replace(q, heads=torch.einsum("t,tck->ck", weights, q.heads)[None], bounds=None)
            for q in self.prior.sources
        ]
        return Policy(self.prior.spec, levels)

    def assess(self, policy, draw):
        return Assessment(unbounded=True)

    def _q(self, observations, actions):
        """Each source's Q `[T, B]` of these pairs at level 1."""
        first = self.prior.sources[0]
        return first.q_values(first.features(observations))[:, torch.arange(len(actions)), actions]
