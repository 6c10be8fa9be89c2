"""The few-query method: one belief, which chooses the queries and is planned on."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor

from mtrl.access.generative import Tasks
from mtrl.core.batches import Labels, Transitions
from mtrl.core.errors import InputError, check_flag, check_float, check_int, check_memory
from mtrl.core.features import FeatureMap
from mtrl.core.policy import Policy, checked_observations
from mtrl.core.protocols import DataSource, Fit, Sampler
from mtrl.core.simulator import Spec
from mtrl.data.reused import Reused
from mtrl.knowledge import Knowledge
from mtrl.linalg.distinct import fingerprints
from mtrl.linalg.sizes import affordable, spaced
from mtrl.methods.adapt import NO_BOUND, Adapt
from mtrl.methods.method import Method, Solution
from mtrl.methods.steps import even_shares, fitted_q, query_targets
from mtrl.models.linear.acquisition import Loop, looks
from mtrl.models.linear.backup import ExpectedBackup
from mtrl.models.linear.bases import with_skip
from mtrl.models.linear.belief import Belief
from mtrl.models.linear.design import design_features
from mtrl.models.linear.drawn import Anchors
from mtrl.models.linear.hypotheses import Hypotheses, Switches
from mtrl.models.linear.notes import departures
from mtrl.models.linear.occupancy import relevance
from mtrl.models.linear.regret import regret
from mtrl.rehearsal.bound import DEFAULT_TOLERANCE, Calibration, check_tolerance

# How many observations, which cost no query, stand for the states of all levels, and of each.
_TYPICAL = 6000
_LEAST_TYPICAL = 500


@dataclass(frozen=True)
class Start:
    """Each stage's belief before any data, and the calibration of the bound if there is one."""

    beliefs: Mapping[int, Belief]
    calibration: Calibration | None = None

    @cached_property
    def anchors(self) -> Anchors:
        assert self.calibration is not None
        models = {stage: belief.hypotheses for stage, belief in self.beliefs.items()}
        return Anchors(models, self.calibration.starts)


class Bayes(Method):
    """The budget is all of a target's queries. Without a prior this is strong scratch.

    Args:
        rounds: "auto" lets a sequential sampler choose each round by the belief so far, and nests
            the budgets. A number splits each budget evenly, and designs by the prior alone.
        tolerance: Stop each target as soon as its `gap_bound` is at most this. The budget is then
            a cap. Without sources there is no bound, and the whole budget is spent.
        directed: Ask where the best policies of drawn models go, in small rounds. That finds a
            narrow passage sooner, in about three times the time. "auto" leaves it to the rehearsal.
        caution: Subtract this many standard errors from Q where data is thin.
        impatience: Planning counts each step ahead less by this share. Where waiting seems to cost
            nothing, that breaks the tie toward progress.
        prior: Use the sources' prior. This and the next three switches are for ablations.
        outcomes: Update the prior's reward and termination by the target's transitions.
        dynamics: Update the prior's next state by the target's transitions.
        fallback: Include the components that ignore the sources, and residuals in the raw input.
    """

    def __init__(
        self,
        *,
        rounds: int | str = "auto",
        tolerance: float | None = None,
        directed: bool | str = "auto",
        caution: float = 0.0,
        impatience: float = 0.0,
        prior: bool = True,
        outcomes: bool = True,
        dynamics: bool = True,
        fallback: bool = True,
    ) -> None:
        self.rounds = rounds
        name = "transfer.rounds (a number, or auto)"
        self._even_rounds = 1 if rounds == "auto" else check_int(name, rounds)
        self.directed = None if directed == "auto" else check_flag("transfer.directed", directed)
        self.tolerance = check_tolerance(tolerance)
        self.caution = check_float("transfer.caution", caution)
        self.impatience = check_float("transfer.impatience", impatience, maximum=0.99)
        self.prior = check_flag("transfer.prior", prior)
        self.outcomes = check_flag("transfer.outcomes", outcomes)
        self.dynamics = check_flag("transfer.dynamics", dynamics)
        self.fallback = check_flag("transfer.fallback", fallback)

    def continuous(self) -> Method:
        if self.tolerance is not None:
            raise InputError(NO_BOUND)
        plain = vars(Bayes(prior=self.prior))
        if changed := [name for name, value in plain.items() if getattr(self, name) != value]:
            raise InputError(f"transfer.{changed[0]} has no effect with continuous actions.")
        return Adapt(self.prior)

    def nested(self, sampler: Sampler) -> bool:
        return self.rounds == "auto" and getattr(sampler, "sequential", False)

    def may_direct(self, spec: Spec, sampler: Sampler) -> bool:
        return self.directed is None and self._can_direct(spec, sampler)

    def _can_direct(self, spec: Spec, sampler: Sampler) -> bool:
        able = self.nested(sampler) and getattr(sampler, "directable", False)
        return able and not spec.level_dependent

    def cost(self, spec: Spec, budget: int) -> int:
        needed = len(spec.stages) * self._even_rounds
        if budget < needed:
            raise InputError(
                f"transfer.queries is {budget}; it must be at least {needed}: one for each round "
                "at each level that has dynamics of its own."
            )
        size = torch.Size(spec.observation_shape).numel() * spec.actions.count
        check_memory(f"transfer.queries={budget}", 32 * budget * size, "Lower it.")
        return budget

    def check(self, spec: Spec, sampler: Sampler, calibrated: bool) -> None:
        if self.directed and not (calibrated and self._can_direct(spec, sampler)):
            raise InputError(
                "transfer.directed=true needs rehearsed features, sampler=variance, "
                "transfer.rounds=auto, and dynamics that do not depend on the level."
            )
        if self.tolerance is not None and not self.nested(sampler):
            raise InputError(
                "transfer.tolerance needs queries that can stop at any point: transfer.rounds=auto "
                "and a sequential sampler, such as variance or uniform."
            )
        if self.tolerance is not None and not calibrated:
            raise InputError(
                "transfer.tolerance needs a bound, which a rehearsal on at least 2 source tasks of "
                "a simulator calibrates. These features have none."
            )

    def belief(self, knowledge: Knowledge, observations: Tensor, level: int = 1) -> Belief:
        """The belief about a new task's dynamics at `level`, before any of its data.

        `observations [S, ...]` are typical states, which give the raw input its scale.
        """
        stage = knowledge.spec.stage(check_int("level", level, 1, knowledge.spec.horizon))
        typical = checked_observations(observations, knowledge.spec.observation_shape)
        device = knowledge.sources[0].heads.device if knowledge.sources else typical.device
        return self._beliefs(knowledge, {stage: typical.to(device)})[stage]

    def solve(
        self,
        knowledge: Knowledge,
        targets: Tasks | DataSource,
        budget: int | None,
        sampler: Sampler,
    ) -> list[Solution]:
        if not isinstance(targets, Tasks):
            logs = query_targets(knowledge, targets, None, sampler)
            starts = (Start(self._beliefs(knowledge, _states_of(log))) for log in logs)
            return [self.fitted(start, log) for start, log in zip(starts, logs, strict=True)]
        budget = self.cost(targets.spec, check_int("budget", budget))
        if knowledge.sources:
            self.check(targets.spec, sampler, knowledge.calibration is not None)
        if self.tolerance is not None and knowledge.sources:
            stages = len(targets.spec.stages)
            stops = [*(stages * each for each in looks(budget // stages)), budget]
            return list(map(_first_good, self.path(knowledge, targets, stops, sampler)))
        if self.nested(sampler):
            return [each for (each,) in self.path(knowledge, targets, [budget], sampler)]
        start = self.start(knowledge, targets)
        answers = query_targets(
            knowledge,
            targets,
            budget,
            sampler,
            rounds=self._even_rounds,
            design=lambda stage, observations: design_features(start.beliefs[stage], observations),
        )
        return [self.fitted(start, data) for data in answers]

    def path(
        self, knowledge: Knowledge, targets: Tasks, budgets: Sequence[int], sampler: Sampler
    ) -> Iterable[Iterable[Solution]]:
        if not self.nested(sampler):
            return super().path(knowledge, targets, budgets, sampler)
        spec, start = targets.spec, self.start(knowledge, targets)
        directed = start.calibration is not None and self._can_direct(spec, sampler)
        if start.calibration is not None and directed:
            directed = start.calibration.directed if self.directed is None else self.directed
        weights = partial(relevance, spec, start.anchors) if directed else None
        loops = {
            h: Loop(targets, h, belief, sampler, weights) for h, belief in start.beliefs.items()
        }
        shares = list(zip(*(even_shares(each, len(loops)) for each in budgets), strict=True))
        # No one plan describes the rounds of a design, whose pairs stand for themselves.
        plans = {h: loops[spec.stage(h)].plan for h in range(1, spec.horizon + 1)}
        plans = {
            h: plan for h, plan in plans.items() if plan.counts is None and plan.weights is None
        }

        def solutions(task: int) -> Iterator[Solution]:
            runs = (loop.run(task, own) for loop, own in zip(loops.values(), shares, strict=True))
            for found in zip(*runs, strict=True):
                beliefs, rows = (
                    dict(zip(loops, each, strict=True)) for each in zip(*found, strict=True)
                )
                yield self._planned(start, beliefs, Reused(spec, rows, plans))

        return map(solutions, range(len(targets)))

    def start(self, knowledge: Knowledge, targets: Tasks) -> Start:
        """What these targets have in common before any query."""
        typical = {h: _typical(targets, h) for h in targets.spec.stages}
        return Start(self._beliefs(knowledge, typical), knowledge.calibration)

    def fitted(self, start: Start, data: Reused) -> Solution:
        """The solution of one task from its `data`."""
        beliefs = {h: each.condition(data.transitions(h)) for h, each in start.beliefs.items()}
        return self._planned(start, beliefs, data)

    def zero_shot(self, knowledge: Knowledge, spec: Spec) -> Policy:
        """The policy of the belief with no data."""
        # A prior keeps no raw states, by which one level's features could value another's pool.
        if len({prior.features for prior in knowledge.priors.values()}) != 1:
            return super().zero_shot(knowledge, spec)
        beliefs = {
            stage: Belief.before_data(
                Hypotheses(prior.features, None, prior, Switches(fallback=False))
            )
            for stage, prior in knowledge.priors.items()
        }
        rows = Transitions.none(
            beliefs[1].hypotheses.states.values.new_zeros(0, *spec.observation_shape)
        )
        return self._planned(
            Start(beliefs), beliefs, Reused(spec, dict.fromkeys(spec.stages, rows))
        ).policy

    def _beliefs(self, knowledge: Knowledge, typical: Mapping[int, Tensor]) -> dict[int, Belief]:
        """The belief before any data, for each stage that has `typical` observations."""
        switches, beliefs = Switches(self.outcomes, self.dynamics, self.fallback), {}
        widened: dict[FeatureMap, FeatureMap] = {}
        for stage, observations in typical.items():
            prior, own = (
                knowledge.priors.get(stage) if self.prior else None,
                knowledge.features[stage - 1],
            )
            if own not in widened:
                widened[own] = (
                    prior.features if prior else with_skip(own, torch.cat([*typical.values()]))
                )
            hypotheses = Hypotheses(widened[own], observations, prior, switches)
            beliefs[stage] = Belief.before_data(hypotheses)
        return beliefs

    def _planned(self, start: Start, beliefs: Mapping[int, Belief], data: Reused) -> Solution:
        """Backward induction on `beliefs`, which are conditioned on `data`."""
        spec, own = data.spec, data.of_tasks(0)
        own.spec = replace(spec, discount=spec.discount * (1 - self.impatience))
        backups = {
            stage: ExpectedBackup(
                belief,
                data.transitions(stage),
                beliefs.get(stage + 1, belief).hypotheses,
                own.spec.discount,
                self.caution,
            )
            for stage, belief in beliefs.items()
        }

        def backup(labels: Labels, previous: Fit, seed: int) -> Fit:
            return backups[spec.stage(int(labels.levels))](labels, previous, seed)

        features = Knowledge.fixed(spec, beliefs[1].hypotheses.features)
        (found,) = fitted_q(features, own, backup, clip=False)
        warnings = sorted({text for belief in beliefs.values() for text in departures(belief)})
        policy = Policy(spec, found.policy.levels)
        found = replace(found, policy=policy, warnings=warnings, data=data)
        if start.calibration is None:
            return found
        drawn = regret(start.anchors, backups, policy)
        evidence = (drawn, sum(data.queries), self.prior and not warnings)
        bound = start.calibration.bound(*evidence)
        verdict = start.calibration.verdict(*evidence, self.tolerance or DEFAULT_TOLERANCE)
        return replace(found, gap_bound=bound, verdict=verdict, regret=drawn)


def _first_good(path: Iterable[Solution]) -> Solution:
    """The first good solution, or else the last. No later one is paid for."""
    for solution in path:
        if solution.verdict == "good":
            break
    return solution


def _typical(targets: Tasks, stage: int) -> Tensor:
    count = max(_TYPICAL // len(targets.spec.stages), _LEAST_TYPICAL)
    states = targets.all_states(stage)
    return targets.observations([stage], count) if states is None else states.observations


def _states_of(log: Reused) -> dict[int, Tensor]:
    """Each stage's logged states, or a part of them that does not depend on the order of rows."""
    found, most = {}, affordable(_TYPICAL, log.spec.observation_shape)
    for stage in log.spec.stages:
        rows = log.transitions(stage)
        both = [rows.observations, rows.next_observations][: 1 if log.spec.level_dependent else 2]
        if len(states := torch.cat(both)):
            found[stage] = states[spaced(fingerprints(states).argsort(), most)]
    # A stage without rows takes those of the others.
    return {h: found[h] if h in found else torch.cat([*found.values()]) for h in log.spec.stages}
