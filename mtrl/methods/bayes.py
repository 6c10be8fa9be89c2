"""The few-query method: a design, one set of transitions, and a prior from the sources."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from mtrl.bayes.posterior import Informed, Uninformed
from mtrl.core.batches import Labels, Transitions
from mtrl.core.errors import InputError, check_flag, check_float, check_int, check_memory
from mtrl.core.protocols import DataSource, Fit, Fitter, Plan, Request, Sampler
from mtrl.core.simulator import Spec
from mtrl.data.reused import Reused, record_transitions
from mtrl.data.tasks import Tasks
from mtrl.fitters.heads import label_scales
from mtrl.induction import ValueRule
from mtrl.knowledge import Knowledge
from mtrl.methods.method import Problem, plain_design
from mtrl.representations.linear import RawInput

# The raw input takes over if it predicts better by this much, with this much evidence.
_WORTHWHILE = 0.02
_DECISIVE = 15.0
# With this many queries for each weight, a prior that predicts worse than scratch is dropped.
_AMPLE = 5

_WRONG_FEATURES = "The learned features miss what the target needs; it used the raw input instead."
_WRONG_DYNAMICS = "The target's dynamics are unlike the sources'; it relied on its own queries."
_WRONG_OUTCOMES = "The target's rewards or endings are unlike the sources'; it relied on its own."


class Bayes:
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
        self._rule = ValueRule.checked("transfer", True, tremble)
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

    def query(
        self, knowledge: Knowledge, tasks: Tasks, sampler: Sampler, budget: int
    ) -> list[DataSource]:
        spec = tasks.spec
        answers: list[dict[int, Transitions]] = [{} for _ in range(len(tasks))]
        plans: dict[int, Plan] = {}
        for stage, share in zip(
            spec.stages, even_shares(self.cost(spec, budget), len(spec.stages)), strict=True
        ):
            for turn, count in enumerate(even_shares(share, self.rounds)):
                for task, known in enumerate(answers):
                    # Before the first answer all targets look alike, so one plan serves them all.
                    if turn or not task:
                        generator = tasks.generator("plan", stage, turn, task)
                        features = partial(self.design, knowledge, stage)
                        plan = sampler(
                            Request(tasks, stage, count, features, generator, known.get(stage))
                        )
                    key = (budget, turn)
                    rows = record_transitions(
                        tasks, task, tasks.draw(task, plan, count, stage, key), stage, key
                    )
                    known[stage] = Transitions.join(
                        [*([known[stage]] if turn else []), rows.of_tasks(task)]
                    )
                if not turn:
                    plans[stage] = plan
        # After several rounds no one plan describes the pairs, and they stand for themselves.
        described = {
            h: plans[spec.stage(h)] for h in range(1, spec.horizon + 1) if self.rounds == 1
        }
        return [Reused(spec, known, described) for known in answers]

    def problems(self, knowledge: Knowledge, data: DataSource) -> Iterator[Problem]:
        if not isinstance(data, Reused):
            raise InputError("transfer=bayes needs transitions that are kept: pass a `Reused`.")
        for task in range(data.num_tasks):
            own, warnings = data.of_tasks(task), set[str]()
            own.spec = replace(data.spec, discount=data.spec.discount * (1 - self.impatience))
            fitters = {
                stage: self._fitter(knowledge, stage, own, warnings) for stage in data.spec.stages
            }
            yield Problem(own, partial(_by_stage, data.spec, fitters), self._rule, sorted(warnings))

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


def even_shares(total: int, parts: int) -> list[int]:
    """`total` in so many whole parts, which differ by at most 1."""
    return [total // parts + (part < total % parts) for part in range(parts)]
