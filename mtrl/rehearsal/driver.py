"""Rehearses any model: it races the candidates, and turns the winner's trials into a record."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic

import numpy as np

from mtrl.core.protocols import Advance
from mtrl.rehearsal.race import Outcome, Race, Rules
from mtrl.rehearsal.record import Rehearsal

# From this mean gap on, held-out sources count as not solved.
LARGE_GAP = 0.2
# The sources' own policies are called poor if nothing beats chance on this share of them.
_UNSOLVED = 0.25
# How each warning of that begins.
POOR_SOURCES = "The sources' own policies are poor"


@dataclass(frozen=True)
class Findings:
    """What the winner's trials showed.

    Attributes:
        rehearsal: The record, with the warnings that are particular to these trials.
        solved: For each held-out source, whether anything beat chance on it.
        lost: The mean gap at the largest budget that is due to how little a budget tells.
        remedy: What else to try where the sources' own policies are poor.
    """

    rehearsal: Rehearsal
    solved: Sequence[bool]
    lost: float = 0.0
    remedy: str = ""


class Trials(ABC, Generic[Outcome]):
    """How candidates are tried on held-out sources. A model adds only this to `rehearse`."""

    rules = Rules()

    @abstractmethod
    def heats(self, race: Race[Outcome]) -> Iterator[Mapping[str, Iterator[Outcome]]]:
        """The entrants of each heat, which may depend on how the `race` has gone so far."""

    @abstractmethod
    def losses(self, race: Race[Outcome], name: str) -> np.ndarray:
        """The candidate's loss `[n]` in each of its trials so far."""

    @abstractmethod
    def progress(self, race: Race[Outcome], count: int) -> tuple[str, int, int]:
        """What is under way after `count` trials of a heat, how much is done, and out of what."""

    @abstractmethod
    def findings(self, race: Race[Outcome]) -> Findings: ...

    def enough(self, race: Race[Outcome]) -> bool:
        """Whether the present heat should end although trials are left."""
        return False


def rehearse(trials: Trials[Outcome], advance: Advance) -> Rehearsal:
    race = Race(trials.rules, trials.losses)
    for entrants in trials.heats(race):
        for count in race.heat(entrants, partial(trials.enough, race)):
            advance(*trials.progress(race, count))
    findings = trials.findings(race)
    work, _, total = trials.progress(race, 0)
    advance(work, total, total)
    warnings = [*_advice(findings), *findings.rehearsal.warnings]
    return replace(findings.rehearsal, warnings=warnings)


def mostly_unsolved(solved: Sequence[bool]) -> bool:
    return len(solved) - sum(solved) >= _UNSOLVED * len(solved)


def merge_advice(scored: Sequence[str], rehearsed: Sequence[str]) -> list[str]:
    """The warnings of the sources' scores and of their rehearsal, with poor policies named once."""
    if any(text.startswith(POOR_SOURCES) for text in scored):
        rehearsed = [text for text in rehearsed if not text.startswith(POOR_SOURCES)]
    return [*scored, *rehearsed]


def _advice(findings: Findings) -> Iterator[str]:
    """What is wrong and what to try, in plain words. A good rehearsal says nothing."""
    solved, rehearsal = findings.solved, findings.rehearsal
    if mostly_unsolved(solved):
        yield (
            f"{POOR_SOURCES}: on {len(solved) - sum(solved)} of {len(solved)} "
            "held-out sources, nothing did better than random actions. Raise source.samples, or "
            f"check that env.horizon lets an episode reach its reward.{findings.remedy}"
        )
    elif findings.lost >= LARGE_GAP:
        yield (
            f"The sources say too little about each other for {rehearsal.budgets[-1]:,} "
            f"{rehearsal.unit}: held-out sources kept a gap of {findings.lost:.2f} to what their "
            f"own data gives. Raise transfer.{rehearsal.unit}, or add source tasks that are more "
            "like each other."
        )
