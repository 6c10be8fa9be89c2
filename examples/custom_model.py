"""A fourth model, Bayesian policy reuse: the target is one of the sources, and rewards tell which.

The trainer, its checkpoints, the rehearsal, the choice of queries, the baselines, storage and
export are those of the built-in models. Run it from this folder:

mtrl model=custom model._target_=custom_model.PolicyReuse +model.noise=30
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from pydantic import Field

from mtrl import Policy
from mtrl.knowledge import Knowledge
from mtrl.models import Assessment, Codec, FeatureModel, ModelConfig, Prior, TaskBelief


class ReuseConfig(ModelConfig):
    noise: float = Field(default=1.0, gt=0)
    """σ, the standard deviation of a reward under the right source."""


class PolicyReuse(FeatureModel):
    """`FeatureModel` runs Algorithm 1, whose last checkpoint has the sources' Q-functions."""

    name = "policy_reuse"
    config_type = ReuseConfig
    unit = "queries"
    settings: ClassVar = {"queries": ()}
    ignored = ("sampler",)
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
        return SourceWeights(self, self.sources[0].heads.new_zeros(self.num_sources))

    def source_policy(self, task):
        return Policy(self.spec, [q.select([task]) for q in self.sources])

    def without(self, tasks):
        rest = [task for task in range(self.num_sources) if task not in tasks]
        if not rest:  # Nothing is left to reuse, so scratch is the linear model's.
            features = [q.features for q in self.sources]
            return Knowledge.fixed(self.spec, features).prior_for("queries")
        return SourceMixture(self.model, self.spec, [q.select(rest) for q in self.sources])


@dataclass(frozen=True)
class SourceWeights(TaskBelief):
    """p(t | data) ∝ exp(`log_likelihoods [T]`)."""

    prior: SourceMixture
    log_likelihoods: torch.Tensor

    def condition(self, data):
        """log p(data | t) = −Σ (r̂ₜ(s, a) − r)² / 2σ²."""
        rows = data.transitions(data.spec.horizon)
        errors = self._rewards(rows.observations, rows.actions) - rows.rewards
        evidence = -(errors / self.prior.model.config.noise).square().sum(1) / 2
        return replace(self, log_likelihoods=self.log_likelihoods + evidence)

    def information(self, observations, actions):
        """The posterior variance of r̂(s, a), `[B]`."""
        weights = self.log_likelihoods.softmax(0)
        rewards = self._rewards(observations, actions)
        return weights @ (rewards - weights @ rewards).square()

    def plan(self):
        """Greedy in the posterior mean of Q."""
        weights = self.log_likelihoods.softmax(0)
        levels = [
            replace(q, heads=torch.einsum("t,tck->ck", weights, q.heads)[None], bounds=None)
            for q in self.prior.sources
        ]
        return Policy(self.prior.spec, levels)

    def assess(self, policy, draw):
        return Assessment(unbounded=True)

    def _rewards(self, observations, actions):
        """Each source's r̂ `[T, B]` of these pairs, which is its Q at the last level."""
        last = self.prior.sources[-1]
        return last.q_values(last.features(observations))[:, torch.arange(len(actions)), actions]
