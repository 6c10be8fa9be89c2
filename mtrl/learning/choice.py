"""Rehearses one candidate after another, and keeps the best."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from mtrl.access.generative import Tasks
from mtrl.core.errors import InputError, check_int
from mtrl.core.protocols import DataSource, Sampler
from mtrl.knowledge import Knowledge
from mtrl.learning.candidates import CANDIDATES, DIRECTED, SAMPLE, candidates_for
from mtrl.learning.gaps import Gaps, corrected, gaps_of
from mtrl.learning.script import Script, script_for
from mtrl.learning.trials import Trial, first_states, trials
from mtrl.methods.bayes import Bayes
from mtrl.methods.method import Method
from mtrl.rehearsal.advice import advice
from mtrl.rehearsal.bound import Calibration
from mtrl.rehearsal.record import OWN, Rehearsal
from mtrl.samplers import Variance
from mtrl.trainer import Trainer, source_data, with_priors

# A mean gap of at most this ends the search, and a later candidate must gain the second.
_GOOD_ENOUGH, _MARGIN = 0.03, 0.005
# Features that leave more than this gap at the largest budget are suspect, unless they are exact.
_SUSPECT = 0.1
# Directed queries are tried if the budgets lose more than this to a source's whole data.
_TOO_FEW = 0.05
_INFORMED = 0.25
# From this many trials on, a candidate is dropped once it cannot be expected to catch up.
_FAIR_HEARING = 3


def rehearse(
    sources: Tasks,
    budgets: int | Sequence[int] = 300,
    *,
    samples: int = 2000,
    trainer: Trainer | None = None,
    method: Method | None = None,
    sampler: Sampler | None = None,
    tasks: int | str = "auto",
    episodes: int | str = "auto",
) -> Knowledge:
    """Learn from `sources`, and rehearse the transfer on some that the prior has not seen.

    With the result, `mtrl.transfer` gives each target a `gap_bound` and a `verdict`.

    Args:
        budgets: Those at which targets will be solved.
        samples: N, the pairs of each source.
        trainer: Learns the features. By default the rehearsal chooses their class.
        method: As for `mtrl.transfer`, like `sampler`.
        tasks: How many sources to hold out.
        episodes: The rollouts of each policy on each of those.

    Example:
        >>> import mtrl
        >>> from mtrl.envs import NoisyGrid
        >>> env = NoisyGrid(num_sources=40, num_targets=1, observation_dim=20, horizon=5)
        >>> knowledge = mtrl.rehearse(mtrl.Tasks(env, range(40)), 80, samples=400, tasks=3)
        >>> knowledge.rehearsal.forecast(80).normalized_gap < 0.1
        True
        >>> (solution,) = mtrl.transfer(knowledge, mtrl.Tasks(env, [40], purpose="target"), 80)
        >>> solution.gap_bound < 0.2
        True
    """
    if not isinstance(sources, Tasks):
        raise InputError("A rehearsal queries its sources, so it needs mtrl.Tasks of a simulator.")
    spec, method, sampler = sources.spec, method or Bayes(), sampler or Variance()
    if not isinstance(method, Method):
        raise InputError(f"The method is {method!r}; it must be an mtrl.methods.Method.")
    method.check(spec, sampler, calibrated=True)
    queries = check_int("samples", samples) * len(spec.stages)
    budgets = budgets if isinstance(budgets, Sequence) else [budgets]
    check_int("The number of budgets", len(budgets))
    script = script_for(sources, queries, budgets, method, sampler, tasks, episodes)
    trainers = {OWN: trainer} if trainer else {}
    for name in () if trainer else candidates_for(spec, sources.observations(spec.stages, SAMPLE)):
        trainers[name] = CANDIDATES[name].trainer(spec, sources.seed)
    data = source_data(sources, samples, None, None)

    def fit(name: str) -> Knowledge:
        return trainers[name].fit(data, prior=False)

    return choose(list(trainers), fit, sources, data, script, method, sampler)


def choose(
    names: Sequence[str],
    fit: Callable[[str], Knowledge],
    sources: Tasks,
    data: DataSource,
    script: Script,
    method: Method,
    sampler: Sampler,
    on_trial: Callable[[str, int], None] = lambda name, done: None,
) -> Knowledge:
    """The knowledge of the best candidate, with its prior on all sources and its rehearsal.

    Args:
        fit: Learns the named candidate's features from `data`.
        on_trial: Is told how many of a candidate's trials are done.
    """
    race, kept, exact = _Race(script, {}, names[0]), None, False

    def enter(name: str, knowledge: Knowledge) -> None:
        on_trial(name, 0)
        found = trials(knowledge, sources, data, script, method, sampler, name == DIRECTED)
        for done in race.enter(name, found):
            on_trial(name, done)

    for name in names:
        if kept is not None and not race.calls_for(name):
            continue
        try:
            knowledge = fit(name)
        except InputError:  # It diverged, or the whole data has too much for it.
            if kept is None and name == names[-1]:
                raise
            continue
        race.leader = name if kept is None else race.leader
        exact = exact or _one_hot(knowledge, data)
        enter(name, knowledge)
        kept = knowledge if race.leader == name else kept
    assert kept is not None
    chosen = race.leader
    if script.directs and race.wants_better_queries():
        enter(DIRECTED, kept)
    gaps = race.gaps(race.leader)
    tried = {name: float(race.scores(name).mean().clamp(min=0)) for name in race.trials}
    warnings = advice(gaps, script, searched=len(names) > 1)
    # All policies of a candidate share its features' blind spots, so comparing them would miss
    # those. A model that cannot predict its own return gives them away. One-hot features have none.
    likely, possible = (0.0, 0.0) if exact else (gaps.misfit, gaps.misjudged)
    expected = corrected(gaps.means, likely)
    return replace(
        with_priors(kept, data),
        calibration=_calibration(sources, race, gaps, possible),
        rehearsal=Rehearsal(script.budgets, expected, chosen, tried, warnings),
    )


def _one_hot(knowledge: Knowledge, data: DataSource) -> bool:
    values = knowledge.features[0](data.pairs(1).observations[:SAMPLE]).values
    return bool((values.count_nonzero(-1) == 1).all() and (values.sum(-1) == 1).all())


@dataclass
class _Race:
    """Each candidate's trials so far, on the same sources in the same order."""

    script: Script
    trials: dict[str, list[Trial]]
    leader: str

    def gaps(self, name: str) -> Gaps:
        return gaps_of(self.trials[name], list(self.trials.values()))

    def scores(self, name: str) -> torch.Tensor:
        """Each source's mean gap `[K]` at the run's own budgets. One gap counts as 2 at most."""
        return self.gaps(name).means[:, self.script.asked].clamp(max=2).mean(1)

    def _standing(self, name: str) -> torch.Tensor:
        """`scores`, with a share of the gaps on all of a source's data.

        Those decide where no budget suffices. A belief can make up for noisy features by pooling
        much data, so as far as the budgets fail, the gap of Algorithm 1's plain heads counts too.
        """
        scores, gaps = self.scores(name), self.gaps(name)
        whole = gaps.informed.clamp(max=2) + scores.clamp(0, 1) * gaps.fitted.clamp(max=2)
        return scores + _INFORMED * whole

    def wants_better_queries(self) -> bool:
        """Whether the leader's gap is due to its few queries, and not to its features."""
        lost = self.scores(self.leader) - self.gaps(self.leader).informed
        return bool(lost.mean() > _TOO_FEW)

    def calls_for(self, name: str) -> bool:
        """Whether the leader leaves enough to gain for this candidate to be tried."""
        gaps, exact = self.gaps(self.leader), "one_hot" in self.trials
        if gaps.misfit or not gaps.solved.all() or gaps.informed.mean() > _SUSPECT:
            return not (exact and CANDIDATES[name].costly)
        if CANDIDATES[name].costly:
            return not exact and bool(gaps.means[:, -1].mean() > _SUSPECT)
        return bool(self.scores(self.leader).mean() > _GOOD_ENOUGH)

    def enter(self, name: str, found: Iterator[Trial]) -> Iterator[int]:
        """Take a candidate's trials while it may still win, and yield how many there are."""
        own = self.trials[name] = []
        for trial in found:
            own.append(trial)
            yield len(own)
            lag = self._standing(name) - self._standing(self.leader)[: len(own)]
            if len(own) >= _FAIR_HEARING and lag.mean() > lag.std() / len(own) ** 0.5:
                return
        if lag.mean() < -_MARGIN:
            self.leader = name


def _calibration(sources: Tasks, race: _Race, gaps: Gaps, unseen: float) -> Calibration | None:
    """None if the method has no belief. A gap counts as far as it exceeds its standard error."""
    own = race.trials[race.leader]
    regrets = [regret for trial in own for regret in trial.regrets if regret is not None]
    if len(regrets) < gaps.means.numel():
        return None
    quantiles = gaps.means.new_tensor([(each.low, each.high) for each in regrets])
    low, high = quantiles.view(*gaps.means.shape, 2).unbind(2)
    budgets = gaps.means.new_tensor(race.script.budgets).expand_as(low)
    shown = corrected(gaps.means, unseen) - gaps.errors
    floor = corrected(gaps.informed, unseen).median()
    directed = race.leader == DIRECTED
    return Calibration(first_states(sources), directed, float(floor), budgets, low, high, shown)
