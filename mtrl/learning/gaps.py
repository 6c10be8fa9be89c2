"""Normalised gaps from the rollouts of trials, where no optimal value is known."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mtrl.core.gaps import beats_chance, normalized_gap
from mtrl.learning.trials import Trial

# A model's value may be off by this share of the room without any harm to its policy.
_HARMLESS = 0.1


@dataclass(frozen=True)
class Gaps:
    """One candidate on K sources at R budgets, against the best policy found for each source.

    Attributes:
        means: `[K, R]`. Noise can take one below 0.
        errors: `[K, R]`, their standard errors.
        informed: `[K]`, the gap of the belief that knows all of a source's own data.
        fitted: `[K]`, the gap of Algorithm 1's policy, which knows that data too.
        optimism: `[K]`, how far the belief's promise exceeds its return, in the same unit.
        solved: `[K]`, whether any policy beat the random one. Where none did, the gaps are 1.
        misjudged: The mean size of `optimism` beyond its noise.
    """

    means: Tensor
    errors: Tensor
    informed: Tensor
    fitted: Tensor
    optimism: Tensor
    solved: Tensor
    misjudged: float

    @property
    def misfit(self) -> float:
        """The part of `misjudged` that is more than harmless."""
        return max(self.misjudged - _HARMLESS, 0.0)


def corrected(gaps: Tensor, unseen: float) -> Tensor:
    """These `gaps`, but to an optimum that exceeds the best policy found by the share `unseen`."""
    return (gaps + unseen) / (1 + unseen)


def gaps_of(trials: Sequence[Trial], everyone: Sequence[Sequence[Trial]]) -> Gaps:
    """The gaps of these `trials` to the best policies in those of `everyone`, these included."""
    tasks = [
        _of_task(trial, [each[task] for each in everyone if task < len(each)])
        for task, trial in enumerate(trials)
    ]
    means, errors, solved = (torch.stack(column) for column in zip(*tasks, strict=True))
    beyond = (means[solved, -1].abs() - errors[solved, -1]).clamp(0, 1)
    misjudged = float(beyond.mean()) if len(beyond) else 0.0
    informed, fitted, optimism = means[:, -3:].unbind(1)
    return Gaps(means[:, :-3], errors[:, :-3], informed, fitted, optimism, solved, misjudged)


def _of_task(trial: Trial, rivals: Sequence[Trial]) -> tuple[Tensor, Tensor, Tensor]:
    """The `[R + 3]` gaps and optimism of one source, their errors, and whether it was solved."""
    best = _best(torch.cat([part for each in rivals for part in (each.informed, each.returns)]))
    room, noise = _mean_and_error(best - trial.random)
    differences = [best - trial.returns, best - trial.informed, trial.promised - trial.informed[:1]]
    losses, errors = _mean_and_error(torch.cat(differences))
    top = best.mean()
    solved = beats_chance(top, top - room, noise)
    gaps = normalized_gap(top, top - losses, top - room, noise)
    return gaps, torch.where(solved, errors / room, 0.0), solved


def _best(returns: Tensor) -> Tensor:
    """The returns `[E]` of the best of P policies, from their `returns [P, E]`.

    The best on each half of the episodes is read off on the other. The largest mean over all
    episodes would be too large by the noise.
    """
    first, second = returns.tensor_split(2, dim=1)
    return torch.cat([first[second.mean(1).argmax()], second[first.mean(1).argmax()]])


def _mean_and_error(values: Tensor) -> tuple[Tensor, Tensor]:
    return values.mean(-1), values.std(-1) / values.shape[-1] ** 0.5
