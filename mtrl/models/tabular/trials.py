"""Rehearses the online agent in the tables of held-out sources, which takes no step of theirs."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import torch

from mtrl.access.episodic import LiveTasks
from mtrl.core.errors import InputError, check_int
from mtrl.data.reused import Reused
from mtrl.knowledge import Knowledge
from mtrl.learning.candidates import CANDIDATES, first_candidate
from mtrl.methods.online import tally_in
from mtrl.models.neural.rounds import LiveRounds
from mtrl.models.tabular.collection import collect
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.learning import learn_table_prior
from mtrl.models.tabular.planning import greedy_levels, table_regret
from mtrl.models.tabular.player import Exploration, Player
from mtrl.models.tabular.posterior import TablePosterior
from mtrl.models.tabular.prior import TablePrior
from mtrl.models.tabular.world import World
from mtrl.rehearsal.bound import Calibration
from mtrl.rehearsal.folds import evenly_spaced
from mtrl.rehearsal.record import Practice, Rehearsal
from mtrl.representations.building import default_module
from mtrl.trainer import Trainer

# At most so many sources are held out, a third at a time, and so many of them make the forecast.
_TASKS, _FOLDS, _FORECAST = 18, 3, 10
# The choice takes about so many steps of a small table, and one trial at most so many.
_STEPS, _LONGEST = 30_000, 1000
# A step of a table with so many outcomes counts as two.
_LARGE = 3000
_FAIR_HEARING = 6
# A setting that is not clearly worse also wins by taking at most this share of the steps.
_QUICKER = 0.9
# From this gap on, the held-out sources count as unsolved.
_POOR = 0.2

_Held = tuple[TablePrior, World]


def explore(
    sources: LiveTasks, samples: int = 2000, *, episodes: int = 10, trainer: Trainer | None = None
) -> Knowledge:
    """Explore live `sources`, learn from their steps, and rehearse an agent on them.

    Args:
        samples: The steps on each source. No other step is taken.
        episodes: How many a new task will have. Continuous actions are rehearsed for two.
        trainer: Learns the features. By default their class is the cheapest that suits the steps.
            With continuous actions only its module is used, and the seed is the sources'.

    Example:
        >>> import mtrl
        >>> from mtrl.envs import grid_navi
        >>> knowledge = mtrl.explore(mtrl.LiveTasks(grid_navi, range(1), horizon=15), 300)
        >>> len(knowledge.tally.cells)
        25
    """
    if not isinstance(sources, LiveTasks):
        raise InputError("The sources must be mtrl.LiveTasks. For a simulator, see mtrl.rehearse.")
    check_int("episodes", episodes)
    if sources.spec.box is not None:
        module = trainer.representation if trainer else default_module(sources.spec, sources.seed)
        (last,) = deque(LiveRounds(module, sources, samples).run(), 1)
        return Knowledge(sources.spec, (), rehearsal=last.rehearsal, control=last.control)
    data = Reused(sources.spec, collect(sources, samples, TabularConfig()))
    trainer = trainer or CANDIDATES[first_candidate(data)].trainer(data.spec, sources.seed)
    return practise(trainer.fit(data), episodes, seed=sources.seed)


def practise(
    knowledge: Knowledge,
    episodes: int | Sequence[int] = 10,
    *,
    tasks: int | str = "auto",
    seed: int = 0,
    advance: Callable[[int, int], None] = lambda done, total: None,
) -> Knowledge:
    """`knowledge`, from sources of any kind, with an online agent's settings, forecast and bound.

    Args:
        episodes: The numbers of episodes that new tasks will have.
        tasks: How many sources to hold out. With only one source, nothing is rehearsed.
        advance: Is told how much of how much work is done.
    """
    if knowledge.control is not None:  # Only live sources can rehearse it, as `explore` does.
        return knowledge
    tally, spec, config = tally_in(knowledge), knowledge.spec, TabularConfig()
    budgets = sorted(check_int("episodes", n) for n in np.atleast_1d(episodes).tolist())
    check_int("The number of budgets", len(budgets))
    names = tally.tasks.unique().tolist()
    if len(names) < 2:
        return knowledge
    count = min(_TASKS, len(names)) if tasks == "auto" else tasks
    count = check_int("rehearsal.tasks (a number, or auto)", count, 1, len(names))
    chosen = [names[place] for place in evenly_spaced(count, len(names))]
    held: list[_Held] = []
    for fold in (chosen[start::_FOLDS] for start in range(min(_FOLDS, count))):
        prior = learn_table_prior(tally.of_tasks(fold, keep=False), config)
        held += [(prior, World(spec, prior, tally.of_tasks([task]))) for task in fold]
    held = [held[place] for place in np.random.default_rng(seed).permutation(count)]
    exact = tally.cells.exact
    race = _Race(held, min(budgets[-1], max(_LONGEST // spec.horizon, 1)), exact, seed, config)
    for spent in race.run():
        advance(min(round(100 * spent), 99), 100)
    rungs = (digit * 10**power for power in range(6) for digit in (1, 3))
    ladder = sorted({*budgets, *(rung for rung in rungs if 1.6 * rung < budgets[-1])})
    affordable = max(_STEPS // (budgets[-1] * spec.horizon * (1 if exact else 5)), 3)

    def paths(setting: Exploration) -> torch.Tensor:
        own = held[: min(_FORECAST, affordable)]
        return torch.tensor(
            [_path(e, setting, ladder, exact, seed) for e in own], dtype=torch.float64
        )

    setting, found = race.leader, paths(race.leader)
    # The race is too short to show what only a long search finds. And where nothing solves the
    # held-out sources, the prior has earned no trust, so the boldest need only be no worse.
    if (left := found[:, -1, 0].mean()) >= _POOR and race.episodes < budgets[-1]:
        boldest = max(Exploration.candidates(config), key=lambda each: each.optimism)
        bold = paths(boldest)
        setting, found = (
            (boldest, bold) if bold[:, -1, 0].mean() < left + 0.02 else (setting, found)
        )
    gaps, low, high = found.unbind(2)
    advance(100, 100)
    warnings = _advice(gaps, [world for _, world in held], exact, budgets[-1])
    rehearsal = Rehearsal(ladder, gaps, "cells", {}, warnings)
    steps = gaps.new_tensor(ladder).expand_as(gaps)
    calibration = Calibration(gaps[:0], budgets=steps, low=low, high=high, gaps=gaps)
    practice = Practice(setting.optimism, setting.impatience, rehearsal, calibration)
    return replace(knowledge, practice=practice)


class _Race:
    """Plays each setting that may still win on one held-out source after another, on like noise."""

    def __init__(
        self, held: Sequence[_Held], episodes: int, exact: bool, seed: int, config: TabularConfig
    ) -> None:
        candidates = Exploration.candidates(config)
        self._default = candidates[0]
        self._held = [each for each in held if each[1].solvable]
        self.episodes, self._exact, self._seed, self._work = episodes, exact, seed, 0.0
        self._scores: dict[Exploration, list[float]] = {setting: [] for setting in candidates}
        self._steps = dict.fromkeys(candidates, 0)

    @property
    def leader(self) -> Exploration:
        """The best setting, or the default if that is as good, or a clearly quicker one."""
        plain = self._default in self._scores and not self._behind(self._default, 0.5)
        leader, steps = self._default if plain else self._best(), self._steps.__getitem__
        quickest = min((t for t in self._scores if not self._behind(t, 1.0)), key=steps)
        return quickest if steps(quickest) < _QUICKER * steps(leader) else leader

    def run(self) -> Iterator[float]:
        """Yields the share of the work that is done."""
        for trial, (prior, world) in enumerate(islice(cycle(self._held), 5 * len(self._held))):
            found = [self._score(prior, world, setting, trial) for setting in self._scores]
            # What one setting alone earns above the optimum is luck, and could outweigh all trials.
            most = max(world.best / (world.best - world.chance), float(np.median(found)))
            for scores, score in zip(self._scores.values(), found, strict=True):
                scores.append(min(score, most))
            yield self._work / _STEPS
            if trial + 1 >= _FAIR_HEARING:
                self._scores = {t: s for t, s in self._scores.items() if not self._behind(t, 2.0)}
            settled = (
                trial + 1 >= _FAIR_HEARING and np.ptp([*self._scores.values()], axis=0).max() < 1e-3
            )
            if settled or (self._work >= _STEPS and trial):
                return

    def _best(self) -> Exploration:
        return max(self._scores, key=lambda setting: sum(self._scores[setting]))

    def _behind(self, setting: Exploration, errors: float) -> bool:
        lag = np.subtract(self._scores[self._best()], self._scores[setting])
        return len(lag) > 1 and bool(lag.mean() > errors * lag.std(ddof=1) / len(lag) ** 0.5 + 1e-3)

    def _score(self, prior: TablePrior, world: World, setting: Exploration, trial: int) -> float:
        spec, config, total = world.spec, prior.config, 0.0
        belief = TablePosterior(prior, spec.num_actions, config)
        player = Player(spec, belief, setting, self.episodes, self._exact)
        discount = spec.discount * (1 - config.trial_discount_loss) ** (1 / spec.horizon)
        for episode in range(self.episodes):
            rewards = world.episode(player, np.random.default_rng([self._seed, trial, episode]))
            total += float(rewards @ discount ** np.arange(len(rewards)))
        self._steps[setting] += player.steps
        self._work += player.steps * (1 + len(prior.moves.base) / _LARGE)
        return total / self.episodes / (world.best - world.chance)


def _path(
    held: _Held, setting: Exploration, ladder: Sequence[int], exact: bool, seed: int
) -> list[tuple[float, float, float]]:
    """One source's gap after each of so many episodes, and the two quantiles of its regret."""
    (prior, world), found = held, []
    spec, config, rng = world.spec, prior.config, np.random.default_rng(seed)
    player = Player(
        spec, TablePosterior(prior, spec.num_actions, config), setting, ladder[-1], exact
    )
    for episode in range(1, ladder[-1] + 1):
        world.episode(player, rng)
        if episode in ladder:
            model = player.posterior.model(world.size)
            levels, quantiles = greedy_levels(model, spec, config), (0.0, 1.0)
            if exact:
                starts = np.bincount(player.starts, minlength=world.size) / episode
                regret = table_regret(model, levels, starts, spec.discount, config)
                quantiles = (regret.low, regret.high)
            found.append((world.gap(levels), *quantiles))
    return found


def _advice(gaps: torch.Tensor, worlds: Sequence[World], exact: bool, episodes: int) -> list[str]:
    found, unsolved = [], sum(not world.solvable for world in worlds)
    if 4 * unsolved >= len(worlds):
        found.append(
            f"The sources' own policies are poor: on {unsolved} of {len(worlds)} held-out sources, "
            "nothing that was seen does better than random actions. Raise source.samples, or check "
            "that env.horizon lets an episode reach its reward."
        )
    elif (left := float(gaps[:, -1].mean())) >= _POOR:
        found.append(
            f"The sources say too little about each other for {episodes:,} episodes: held-out "
            f"sources kept a gap of {left:.2f}. Raise transfer.episodes, or add source tasks."
        )
    if not exact:
        found.append(
            "The observations are no small set of states, so the agent cuts them into cells. The "
            "forecast leaves out what that loses, and there is no bound."
        )
    return found
