"""The rehearsal by queries, in which one class of features after another challenges the best."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mtrl.access.generative import Tasks
from mtrl.core.errors import InputError
from mtrl.core.protocols import DataSource
from mtrl.knowledge import Knowledge
from mtrl.learning.candidates import CANDIDATES, DIRECTED, SAMPLE
from mtrl.learning.checks import check_walks
from mtrl.learning.gaps import Gaps, corrected, gaps_of
from mtrl.learning.script import Script
from mtrl.learning.trials import Trial, first_states, play_trials
from mtrl.rehearsal.bound import Calibration
from mtrl.rehearsal.driver import LARGE_GAP, Findings, Trials, mostly_unsolved
from mtrl.rehearsal.race import Race, Rules
from mtrl.rehearsal.record import OWN, Rehearsal

# A mean gap of at most this ends the search.
_GOOD_ENOUGH = 0.03
# Features that leave more than this gap at the largest budget are suspect, unless they are exact.
_SUSPECT = 0.1
# Directed queries are tried if the budgets lose more than this to a source's whole data.
_TOO_FEW = 0.05
# The weight, in a candidate's loss, of its gaps on all of a source's data.
_INFORMED = 0.25
# No one gap counts for more.
_WORST = 2.0


class FeatureTrials(Trials[Trial]):
    """Tries the classes with these `names`, as far as the best so far leaves something to gain.

    Args:
        fit: Learns the named class from `data`.

    Attributes:
        winner: The knowledge of the best class so far.
    """

    rules = Rules(min_trials=3, drop_errors=1.0, margin=0.005)
    winner: Knowledge

    def __init__(
        self,
        names: Sequence[str],
        fit: Callable[[str], Knowledge],
        sources: Tasks,
        data: DataSource,
        script: Script,
    ) -> None:
        self._names = names
        self._fit = fit
        self._sources = sources
        self._data = data
        self._script = script
        self._chosen = ""
        self._exact = False

    def heats(self, race: Race[Trial]) -> Iterator[Mapping[str, Iterator[Trial]]]:
        for name in self._names:
            if self._chosen and not self._calls_for(race, name):
                continue
            try:
                knowledge = self._fit(name)
            except InputError:  # It diverged, or the whole data has too much for it.
                if not self._chosen and name == self._names[-1]:
                    raise
                continue
            self._exact = self._exact or _one_hot(knowledge, self._data)
            yield {name: self._play(knowledge, directed=False)}
            if race.leader == name:
                self.winner, self._chosen = knowledge, name
        lost = self._scores(race, race.leader) - _gaps(race, race.leader).informed
        unit = self._sources.unit
        directable = "directed" in self.winner.prior_for(unit).model.settings[unit]
        if directable and self._script.directs and lost.mean() > _TOO_FEW:
            yield {DIRECTED: self._play(self.winner, directed=True)}

    def losses(self, race: Race[Trial], name: str) -> np.ndarray:
        """The mean gap at the run's budgets, and a share of the gaps on all of a source's data.

        Those decide where no budget suffices. A belief can make up for noisy features by pooling
        much data, so as far as the budgets fail, the gap of Algorithm 1's plain heads counts too.
        """
        scores, gaps = self._scores(race, name), _gaps(race, name)
        whole = gaps.informed.clamp(max=_WORST) + scores.clamp(0, 1) * gaps.fitted.clamp(max=_WORST)
        return (scores + _INFORMED * whole).numpy()

    def progress(self, race: Race[Trial], count: int) -> tuple[str, int, int]:
        name = list(race.outcomes)[-1]
        return "Rehearsing" if name == OWN else f"Rehearsing {name}", count, self._script.tasks

    def findings(self, race: Race[Trial]) -> Findings:
        gaps = _gaps(race, race.leader)
        # All policies of a candidate share its features' blind spots, so comparing them would miss
        # those. A model that cannot predict its return gives them away. One-hot features have none,
        # but their policies share the noise of the source's data. A fit to noise overrates its
        # policy by about as much again as it loses by it.
        likely, possible = gaps.misfit, gaps.misjudged
        if self._exact:
            likely, possible = 0.0, gaps.misjudged / 2
        other = "your own module" if len(self._names) > 1 else "representation=auto"
        solved, trials = gaps.solved.tolist(), race.outcomes[race.leader]
        doubts = check_walks([each.walk for each in trials if each.walk], self._sources)
        calibration = self._calibrate(trials, gaps, possible)
        warnings = [] if mostly_unsolved(solved) else _misjudged(gaps, other)
        rehearsal = Rehearsal(
            budgets=self._script.budgets,
            gaps=corrected(gaps.means, likely),
            chosen=self._chosen,
            tried={n: float(self._scores(race, n).mean().clamp(min=0)) for n in race.outcomes},
            warnings=[*warnings, *(f"{doubt}." for doubt in doubts)],
            settings={"directed": race.leader == DIRECTED},
            calibration=calibration and replace(calibration, doubts=doubts),
            returns=torch.stack([t.returns.double().mean(1) for t in trials]),
        )
        lost = float((gaps.means[:, -1] - gaps.informed).mean())
        return Findings(rehearsal, solved, lost, remedy=f" Or try {other}.")

    def _play(self, knowledge: Knowledge, directed: bool) -> Iterator[Trial]:
        return play_trials(knowledge, self._sources, self._data, self._script, directed)

    def _scores(self, race: Race[Trial], name: str) -> Tensor:
        """Each source's mean gap `[K]` at the run's own budgets."""
        return _gaps(race, name).means[:, self._script.asked].clamp(max=_WORST).mean(1)

    def _calls_for(self, race: Race[Trial], name: str) -> bool:
        """Whether the leader leaves enough to gain for this candidate to be tried."""
        gaps, exact = _gaps(race, race.leader), "one_hot" in race.outcomes
        if gaps.misfit or not gaps.solved.all() or gaps.informed.mean() > _SUSPECT:
            return not (exact and CANDIDATES[name].costly)
        if CANDIDATES[name].costly:
            return not exact and bool(gaps.means[:, -1].mean() > _SUSPECT)
        return bool(self._scores(race, race.leader).mean() > _GOOD_ENOUGH)

    def _calibrate(self, trials: Sequence[Trial], gaps: Gaps, unseen: float) -> Calibration | None:
        """None if the method draws no models."""
        regrets = [[each for each in trial.regrets if each is not None] for trial in trials]
        if sum(map(len, regrets)) < gaps.means.numel():
            return None
        shown = corrected(gaps.means, unseen)
        floor = float(corrected(gaps.informed, unseen).median())
        starts = first_states(self._sources)
        evidence = [[each for each in trial.evidence if each is not None] for trial in trials]
        known = evidence if all(evidence) else ()
        return Calibration.of(starts, self._script.budgets, regrets, shown, floor, known)


def _gaps(race: Race[Trial], name: str) -> Gaps:
    return gaps_of(race.outcomes[name], list(race.outcomes.values()))


def _one_hot(knowledge: Knowledge, data: DataSource) -> bool:
    values = knowledge.features[0](data.pairs(1).observations[:SAMPLE]).values
    return bool((values.count_nonzero(-1) == 1).all() and (values.sum(-1) == 1).all())


def _misjudged(gaps: Gaps, other: str) -> list[str]:
    """A warning if even all of a source's data gave a poor model of it."""
    if gaps.misfit < LARGE_GAP / 4 and gaps.informed.mean() < LARGE_GAP:
        return []
    error = float(gaps.optimism[gaps.solved].abs().mean())
    return [
        "The sources' own policies may be poor: with all of a source's data, the model "
        f"misjudged its own return by {error:.0%} of the gain over random actions, and lost "
        f"{float(gaps.informed.mean().clamp(min=0)):.0%} of it to the best policy found. "
        f"Raise source.samples, or try {other}."
    ]
