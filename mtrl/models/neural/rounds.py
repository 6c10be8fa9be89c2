"""Learns a family with continuous actions in rounds, from live sources or from fixed data.

With live sources a round collects steps by the pilot as it improves, and then fits the model
anew. Some sources sit out until the last round. Just before it the agent is rehearsed on them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from torch import nn

from mtrl.access.episodic import LiveTasks
from mtrl.core.batches import Transitions
from mtrl.core.errors import check_int, check_memory
from mtrl.core.seeding import seeded_globally
from mtrl.core.simulator import Spec
from mtrl.models.neural.actor_critic import SoftActorCritic
from mtrl.models.neural.collection import Collected, Collection
from mtrl.models.neural.planner import Control
from mtrl.models.neural.training import improve, refitted, trusted_depth
from mtrl.models.neural.trials import held_out, rehearse_control
from mtrl.rehearsal.record import Rehearsal
from mtrl.representations.checks import check_representation

_ROUNDS, _FIXED_ROUNDS = 12, 4
# The model's updates for each new step, and the fewest in a round.
_MODEL_RATE, _FEWEST = 0.1, 300
# At the end the pilot gets this share of its updates again, at a falling learning rate.
_SETTLING = 0.35
_IMITATION = 1.0
# The share of imagined lessons, where the model's errors can be found out by trying.
_IMAGINED = 0.4

Advance = Callable[[int, int], None]


@dataclass(frozen=True, eq=False)
class Round:
    """All that learning needs to go on after `step` of its `steps` rounds.

    Attributes:
        collected: The live sources' steps so far.
        figures: This round's losses and mean return, by their tags in TensorBoard.
    """

    step: int
    steps: int
    control: Control
    collected: Collected | None
    figures: Mapping[str, float]
    rehearsal: Rehearsal | None = None


def pilot_rate(spec: Spec) -> float:
    """The pilot's updates for each step. A larger body takes more to learn."""
    return min(0.12 + 0.02 * (np.prod(spec.observation_shape).item() + spec.num_actions), 0.5)


def fixed_rounds(
    module: nn.Module, spec: Spec, rows: Transitions, seed: int, resume: Round | None = None
) -> Iterator[Round]:
    """Learn from `rows` alone. The pilot keeps close to their actions."""
    check_representation(module, spec.observation_shape, spec.num_actions, continuous=True)
    control, size = resume.control if resume else None, min(len(rows), 200_000) / _FIXED_ROUNDS
    for step in range(resume.step if resume else 0, _FIXED_ROUNDS):
        with seeded_globally(seed, "round", step):
            updates = max(round(_MODEL_RATE * size), _FEWEST)
            control, losses = refitted(control or module, spec, rows, updates)
            sac = SoftActorCritic(control.pilot, _IMITATION)
            lessons = max(pilot_rate(spec) * size, _FEWEST)
            _teach(sac, control, rows, lessons, step + 1 == _FIXED_ROUNDS, imagined=0.0)
        depth = trusted_depth(control.model, control.prior.vectors, rows, spec.horizon)
        control = replace(control, pilot=sac.pilot, depth=depth)
        yield Round(step + 1, _FIXED_ROUNDS, control, None, _tagged(losses | {"critic": sac.loss}))


class LiveRounds:
    """Spends `samples` steps on each of the `sources`, the rehearsal's included.

    Args:
        module: The untrained φ.
        rehearsed: How many sources to hold out for the rehearsal, or "auto".
        advance: Is told how many of all steps have been taken and learned from.
    """

    def __init__(
        self,
        module: nn.Module,
        sources: LiveTasks,
        samples: int,
        rehearsed: int | str = "auto",
        advance: Advance = lambda done, total: None,
    ) -> None:
        spec = sources.spec
        check_representation(module, spec.observation_shape, spec.num_actions, continuous=True)
        self._module, self._sources, self._advance = module, sources, advance
        self._spec, self._samples = sources.spec, check_int("source.samples", samples)
        size = 60 * np.prod(self._spec.observation_shape).item() + 30 * self._spec.num_actions
        check_memory("The sources' steps", size * samples * len(sources), "Lower source.samples.")
        self._held = held_out(len(sources), samples, self._spec.horizon, rehearsed)
        # Rows and vectors number the sources in this order, so that the held-out ones can join.
        self._order = [t for t in range(len(sources)) if t not in self._held] + self._held
        self._rounds = min(max(samples // self._spec.horizon, 3), _ROUNDS, samples)

    def run(self, resume: Round | None = None) -> Iterator[Round]:
        steps = Collection(self._sources, self._order, resume.collected if resume else None)
        control, rehearsal = (resume.control, resume.rehearsal) if resume else (None, None)
        for step in range(resume.step + 1 if resume else 1, self._rounds + 1):
            with seeded_globally(self._sources.seed, "round", step):
                if step == self._rounds and control and self._held:
                    control, rehearsal = self._rehearse(control, steps)
                found, figures = self._round(control, steps, step)
            vectors, depth = found.prior.vectors, control.depth if control else 0
            if rehearsal is None:
                depth = trusted_depth(found.model, vectors, steps.kept.rows, self._spec.horizon)
            if step == self._rounds:
                vectors = vectors[np.argsort(self._order)]
            control = replace(found, prior=replace(found.prior, vectors=vectors), depth=depth)
            yield Round(step, self._rounds, control, steps.kept, figures, rehearsal)

    def _rehearse(self, control: Control, steps: Collection) -> tuple[Control, Rehearsal | None]:
        """`control` with the better depth of search, and with the held-out sources joined."""
        depth, rehearsal, played = rehearse_control(
            control, self._sources, self._held, self._samples
        )
        steps.add(dict(enumerate(played, len(self._order) - len(self._held))))
        joined = refitted(control, self._spec, steps.kept.rows, _FEWEST, steps.kept.blind)[0]
        return replace(joined, depth=depth), rehearsal

    def _round(
        self, control: Control | None, steps: Collection, step: int
    ) -> tuple[Control, dict[str, float]]:
        """Collect this round's steps while the pilot learns from them, and fit the model anew."""
        spec, before, last = self._spec, len(steps), step == self._rounds
        tasks = len(self._order) - len(self._held) * (not last)
        share = limit = self._samples * step // self._rounds
        if not last and self._samples >= self._rounds * spec.horizon:  # Episodes can stay whole.
            share, limit = share - spec.horizon // 2, self._samples
        sac = SoftActorCritic(control.pilot) if control else None
        guide = replace(control, pilot=sac.pilot) if control and sac else None
        for count in steps.collect(guide, tasks, share, limit):
            if control and sac:
                _teach(sac, control, steps.kept.rows, pilot_rate(spec) * count)
            self._advance(len(steps), self._samples * len(self._order))
        rows, blind = steps.kept.rows, steps.kept.blind
        updates = max(round(_MODEL_RATE * (len(rows) - before)), _FEWEST) * (1 + last)
        found, losses = refitted(control or self._module, spec, rows, updates, blind)
        sac = sac or SoftActorCritic(found.pilot)
        if last or control is None:  # No later round would let the pilot catch up with this model.
            catching_up = pilot_rate(spec) * len(rows) * (_SETTLING if last else 1)
            _teach(sac, found, rows, max(catching_up, _FEWEST), last)
        figures = _tagged(losses | {"critic": sac.loss})
        figures |= {"return/source": fmean(steps.returns)} if steps.returns else {}
        return replace(found, pilot=sac.pilot), figures


def _teach(
    sac: SoftActorCritic,
    control: Control,
    rows: Transitions,
    updates: float,
    settle: bool = False,
    imagined: float = _IMAGINED,
) -> None:
    model, prior, data = control.model, control.prior, control.model.units.batch(rows)
    improve(sac, model, prior, prior.vectors, data, round(updates), settle, imagined)


def _tagged(losses: Mapping[str, float]) -> dict[str, float]:
    return {f"loss/source/{name}": value for name, value in losses.items()}
