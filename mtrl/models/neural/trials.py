"""Tries the agent, with and without its search, on live sources that nothing has learned from.

Each held-out source is played from one start: once at random, once by any controller, and for a
few episodes by each candidate. The return of an episode stands for the value of the policy that the
earlier ones gave. These steps are part of that source's samples.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from mtrl.access.controller import ControllerActor
from mtrl.access.episodic import LiveTasks
from mtrl.core.errors import InputError, check_int
from mtrl.core.experience import Actor, Experience, RandomActor, return_of
from mtrl.core.gaps import beats_chance, normalized_gap
from mtrl.core.seeding import derive_seed
from mtrl.models.neural.belief import NeuralBelief
from mtrl.models.neural.control import TrainedControl
from mtrl.rehearsal.driver import Findings, Trials
from mtrl.rehearsal.folds import evenly_spaced
from mtrl.rehearsal.race import Race, Rules
from mtrl.rehearsal.record import BEST_EPISODE, OWN, Rehearsal

# By default one in so many sources is held out, and at most so many.
_EVERY = 6
_TASKS = 6
_EPISODES = 3
# A random episode, and two of each candidate.
_FEWEST_EPISODES = 5
# A lead of so many standard errors is clear.
_CLEAR_ERRORS = 2.0
# One episode cannot show a gain of less than this share of its return.
_RESOLUTION = 1e-3


def held_out(
    sources: int, samples: int, horizon: int, wanted: int | str, controller: bool = False
) -> list[int]:
    """Evenly spaced sources. By default there are none where too few steps or sources are left."""
    fewest = _FEWEST_EPISODES + controller
    affordable = samples >= fewest * horizon
    if wanted == "auto":
        wanted = min(max(round(sources / _EVERY), 1), _TASKS) if affordable and sources > 2 else 0
    count = check_int("rehearsal.tasks (a number, or auto)", wanted, 0, sources // 2)
    if count and not affordable:
        raise InputError(
            f"A rehearsal takes {fewest} episodes of a source, so source.samples must be "
            f"at least {fewest * horizon:,}; it is {samples:,}."
        )
    return evenly_spaced(count, sources)


class SearchTrials(Trials[np.ndarray]):
    """A trial's outcome is the returns `[E]` of one agent on one of the `held` sources.

    Attributes:
        steps: All those of each held-out source.
        misfits: The model's, in each trial.
    """

    def __init__(
        self, control: TrainedControl, sources: LiveTasks, held: Sequence[int], samples: int
    ) -> None:
        self.steps: list[list[Experience]] = [[] for _ in held]
        self.misfits: list[float] = []
        # A search walks into the jumps that a model misses, and a few episodes easily hide that.
        self.rules = Rules(yield_errors=0.0 if control.predicts else _CLEAR_ERRORS)
        self._control = control
        self._sources = sources
        self._held = held
        yardsticks = 2 if sources.teacher else 1
        self._episodes = min((samples // sources.spec.horizon - yardsticks) // 2, _EPISODES)
        self._depths = {"actor": 0, "search": control.depth}
        self._random: list[float] = []
        self._controller: list[float] = []

    def heats(self, race: Race[np.ndarray]) -> Iterator[Mapping[str, Iterator[np.ndarray]]]:
        entrants = enumerate(self._depths.items())
        yield {name: self._trials(number, depth) for number, (name, depth) in entrants}

    def losses(self, race: Race[np.ndarray], name: str) -> np.ndarray:
        return -np.array([returns.sum() for returns in race.outcomes[name]])

    def progress(self, race: Race[np.ndarray], count: int) -> tuple[str, int, int]:
        return "Rehearsing the agent", count, len(self._held)

    def findings(self, race: Race[np.ndarray]) -> Findings:
        returns = {name: np.array(outcomes) for name, outcomes in race.outcomes.items()}
        random = np.array(self._random)[:, None]
        best = np.hstack([random, *returns.values()]).max(1, keepdims=True)
        noise = _RESOLUTION * np.maximum(abs(best), abs(random))
        values = torch.tensor(returns[race.leader][:, 1:])
        rehearsal = Rehearsal(
            budgets=list(range(1, self._episodes)),
            gaps=normalized_gap(best, values, random, noise).clamp(max=1),
            chosen=OWN,
            tried={f"depth {self._depths[n]}": float(each.mean()) for n, each in returns.items()},
            warnings=[],
            unit="episodes",
            reference=BEST_EPISODE,
            settings={"depth": self._depths[race.leader]},
            returns=values,
            controller_returns=values.new_tensor(self._controller) if self._controller else None,
        )
        solved = beats_chance(best, random, noise)[:, 0].numpy()
        # One lucky random episode can match the best return there is, but not make it a poor one.
        if (poor := self._control.poor_return) is not None:
            solved |= best[:, 0] > poor
        return Findings(rehearsal, solved.tolist())

    def _trials(self, number: int, depth: int) -> Iterator[np.ndarray]:
        sources, control = self._sources, replace(self._control, depth=depth)
        for place, task in enumerate(self._held):
            seed = derive_seed(sources.seed, "rehearsal", sources.indices[task])
            if place == len(self._random):
                self._random.append(self._play(place, RandomActor(sources.spec, seed), "chance"))
                if sources.teacher:
                    index, rule = sources.indices[task], sources.teacher.controller
                    actor = ControllerActor(rule, sources.envs, index)
                    self._controller.append(self._play(place, actor, "controller"))
            agent = NeuralBelief(
                sources.spec, control, control.config, seed, sources.descriptor(task)
            )
            returns = [self._play(place, agent, f"{number}/{n}") for n in range(self._episodes)]
            self.misfits.append(agent.misfit)
            yield np.array(returns)

    def _play(self, place: int, actor: Actor, name: str) -> float:
        # A section of its own keeps the seed of the reset, and so the start, the same.
        sources = self._sources.open(section=f"{name}/")
        episode = sources.episode(self._held[place], (-1,), actor, sources.spec.horizon)
        self.steps[place] += episode
        return return_of(episode, sources.spec.discount)
