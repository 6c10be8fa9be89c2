"""The few-query method: a design, one set of transitions, and a prior from the sources."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from mtrl.access.generative import Tasks
from mtrl.bayes.posterior import Informed, Uninformed
from mtrl.core.batches import Labels
from mtrl.core.errors import InputError, check_flag, check_float, check_int, check_memory
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource, Fit, Fitter, Sampler
from mtrl.core.simulator import Spec
from mtrl.data.reused import Reused
from mtrl.data.schedule import plain_design
from mtrl.fitters.heads import label_scales
from mtrl.knowledge import Knowledge
from mtrl.methods.method import Method, Solution
from mtrl.methods.steps import fitted_q, query_targets
from mtrl.representations.linear import RawInput

# The raw input takes over if it predicts better by this much, with this much evidence.
_WORTHWHILE = 0.02
_DECISIVE = 15.0
# With this many queries for each weight, a prior that predicts worse than scratch is dropped.
_AMPLE = 5

_WRONG_FEATURES = "The learned features miss what the target needs; it used the raw input instead."
_WRONG_DYNAMICS = "The target's dynamics are unlike the sources'; it relied on its own queries."
_WRONG_OUTCOMES = "The target's rewards or endings are unlike the sources'; it relied on its own."


class Bayes(Method):
    """The budget is all of a target's queries. Without a prior this is strong scratch.

    Args:
        rounds: Spend the budget in this many rounds. From the second, samplers see the answers.
        caution: Subtract this many standard errors from Q where data is thin.
        impatience: Planning counts each step ahead less by this share. Where waiting seems to cost
            nothing, that breaks the tie toward progress.
        tremble: Plan as if this share of actions were random, which keeps a margin from failure.
        prior: Use the sources' prior. This and the next three switches are for ablations.
        outcomes: Update the prior's reward and termination by the target's transitions.
        dynamics: Correct the prior's backups by the target's transitions.
        fallback: Drop a prior that misleads, and the features too if the raw input does better.
    """

    def __init__(
        self,
        *,
        rounds: int = 1,
        caution: float = 0.0,
        impatience: float = 0.0,
        tremble: float = 0.0,
        prior: bool = True,
        outcomes: bool = True,
        dynamics: bool = True,
        fallback: bool = True,
    ) -> None:
        self.rounds = check_int("transfer.rounds", rounds)
        self.caution = check_float("transfer.caution", caution)
        self.impatience = check_float("transfer.impatience", impatience, maximum=0.99)
        self.tremble = check_float("transfer.tremble", tremble, maximum=1)
        self.prior = check_flag("transfer.prior", prior)
        self.outcomes = check_flag("transfer.outcomes", outcomes)
        self.dynamics = check_flag("transfer.dynamics", dynamics)
        self.fallback = check_flag("transfer.fallback", fallback)

    def cost(self, spec: Spec, budget: int) -> int:
        needed = len(spec.stages) * self.rounds
        if budget < needed:
            raise InputError(
                f"transfer.queries is {budget}; it must be at least {needed}: one for each round "
                "at each level that has dynamics of its own."
            )
        size = torch.Size(spec.observation_shape).numel() * spec.num_actions
        check_memory(f"transfer.queries={budget}", 32 * budget * size, "Lower it.")
        return budget

    def design(self, knowledge: Knowledge, level: int, observations: Tensor) -> Tensor:
        """The features `[B, A, p]` in which the prior on a target is standard normal."""
        if self.prior and knowledge.priors:
            prior = knowledge.priors[knowledge.spec.stage(level)]
            return prior.features(observations).table() @ prior.design
        return plain_design(knowledge.features[level - 1], observations, share=1.0)

    def solve(
        self,
        knowledge: Knowledge,
        targets: Tasks | DataSource,
        budget: int | None,
        sampler: Sampler,
    ) -> list[Solution]:
        design = partial(self.design, knowledge)
        each = query_targets(knowledge, targets, budget, sampler, rounds=self.rounds, design=design)
        return [self._solve(knowledge, data) for data in each]

    def _solve(self, knowledge: Knowledge, data: Reused) -> Solution:
        spec, own, warnings = data.spec, data.of_tasks(0), set[str]()
        own.spec = replace(spec, discount=spec.discount * (1 - self.impatience))
        fitters = {stage: self._fitter(knowledge, stage, own, warnings) for stage in spec.stages}
        (found,) = fitted_q(knowledge, own, partial(_by_stage, spec, fitters), tremble=self.tremble)
        policy = Policy(spec, found.policy.levels)
        return replace(found, policy=policy, warnings=sorted(warnings), data=data)

    def _fitter(self, knowledge: Knowledge, stage: int, data: Reused, warnings: set[str]) -> Fitter:
        features, rows = knowledge.features[stage - 1], data.transitions(stage)
        if not (self.prior and knowledge.priors):
            return Uninformed(features, rows, self.caution)
        informed = Informed(
            knowledge.priors[stage],
            rows,
            data.spec.discount,
            self.caution,
            self.outcomes,
            self.dynamics,
        )
        # The pool holds one set of features, so levels with pools of their own cannot change them.
        if self.fallback and not data.spec.level_dependent:
            raw = replace(features, module=RawInput(knowledge.spec.standardize), mix=None)
            scratch, columns = Uninformed(raw, rows, self.caution), informed.columns
            errors = scratch.errors(columns)
            beaten = _smaller(errors, informed.errors, columns)
            misled = informed.unlike and informed.misleading
            if beaten or misled:
                plain = Uninformed(features, rows, self.caution)
                if beaten and _smaller(errors, plain.errors(columns), columns):
                    warnings.add(_WRONG_FEATURES)
                    return scratch
                if misled:
                    warnings.add(_WRONG_DYNAMICS)
                if misled or len(rows) >= _AMPLE * len(knowledge.priors[stage].design):
                    return plain
        if informed.new_outcomes:
            warnings.add(_WRONG_OUTCOMES)
        if informed.unlike:
            warnings.add(_WRONG_DYNAMICS)
        return informed


def _smaller(errors: Tensor, others: Tensor, columns: Tensor) -> bool:
    """Whether `errors` in predicting `columns` are clearly below `others`. All are `[n, 2 + J]`."""
    floor = 1e-3 * label_scales(columns).square()
    ours, theirs = (each.square().mean(0) + floor for each in (errors, others))
    # One slip onto a rare reward can swing a column, so each is capped.
    ratios = (theirs / ours).log().clamp(-1, 1)
    # A log likelihood ratio in which reward, termination and all probes count a third each.
    advantage = float(ratios[0] + ratios[1] + ratios[2:].mean()) / 3
    return advantage > _WORTHWHILE and len(columns) / 2 * advantage > _DECISIVE


def _by_stage(
    spec: Spec, fitters: dict[int, Fitter], labels: Labels, previous: Fit, seed: int
) -> Fit:
    return fitters[spec.stage(int(labels.levels))](labels, previous, seed)
