"""Tries ways to explore in the tables of held-out sources, which takes no step of theirs."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from statistics import median

import numpy as np
import torch
from torch import Tensor

from mtrl.core.belief import Regret
from mtrl.core.errors import check_int
from mtrl.core.simulator import Spec
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.learning import learn_table_prior
from mtrl.models.tabular.planning import greedy_levels
from mtrl.models.tabular.player import Exploration, Player
from mtrl.models.tabular.posterior import TablePosterior
from mtrl.models.tabular.visits import VisitCounts
from mtrl.models.tabular.world import World
from mtrl.rehearsal.bound import VOUCHING, Calibration
from mtrl.rehearsal.driver import LARGE_GAP, Findings, Trials
from mtrl.rehearsal.folds import evenly_spaced, rungs_below, split_folds
from mtrl.rehearsal.race import Race, Rules
from mtrl.rehearsal.record import OWN_TABLE, Rehearsal

# At most so many sources are held out, a third at a time, and so many of them make the forecast.
_TASKS = 18
_FOLDS = 3
_FORECAST = 10
# The race takes about so many steps of a small table, and one trial at most so many.
_STEPS = 30_000
_LONGEST = 1000
# A step of a table with so many outcomes counts as two, and one in a continuum as so many.
_LARGE = 3000
_CONTINUUM = 5
# Where plans are deep and episodes short, so many planned levels count as a step.
_LEVELS = 20
# Each held-out source gives at most so many trials.
_REPEATS = 5
# A candidate that is not clearly worse also wins by taking at most this share of the steps.
_QUICKER = 0.9
# Where the winner fails, the boldest candidate replaces it unless its gap is larger by this.
_NO_WORSE = 0.02
# What stands for the regret in a continuum, where no table can be drawn.
_UNKNOWN = Regret(torch.tensor([0.0, 0.0, 1.0, 1.0], dtype=torch.float64))


class ExplorationTrials(Trials[float]):
    """A trial's outcome is an agent's mean return, in units of the best gain over chance.

    Args:
        counts: Those of at least two sources, of which so many `tasks` are held out.
        budgets: The numbers of episodes that new tasks will have, in ascending order.
        doubts: Those about the counts, which the forecast shares.
        controller_returns: `[T]`, of the user's controller on each source, if it played.
    """

    rules = Rules(min_trials=6, drop_errors=2.0, resolution=1e-3, yield_errors=0.5, margin=1e-3)

    def __init__(
        self,
        spec: Spec,
        counts: VisitCounts,
        config: TabularConfig,
        budgets: Sequence[int],
        tasks: int | str,
        seed: int,
        doubts: Sequence[str] = (),
        controller_returns: Tensor | None = None,
    ) -> None:
        self._doubts = doubts
        sources = counts.tasks.unique().tolist()
        wanted = min(_TASKS, len(sources)) if tasks == "auto" else tasks
        count = check_int("rehearsal.tasks (a number, or auto)", wanted, 1, len(sources))
        worlds, held = [], list[int]()
        for fold in split_folds([sources[n] for n in evenly_spaced(count, len(sources))], _FOLDS):
            prior = learn_table_prior(counts.of_tasks([*fold], keep=False), config)
            worlds += [World(spec, prior, counts.of_tasks([task])) for task in fold]
            held += fold
        places = np.random.default_rng(seed).permutation(count)
        self._worlds = [worlds[place] for place in places]
        self._controller = controller_returns
        if controller_returns is not None:
            self._controller = controller_returns[[held[place] for place in places]]
        solvable = [world for world in self._worlds if world.solvable]
        self._order = list(islice(cycle(solvable), _REPEATS * len(solvable)))
        self._spec = spec
        self._config = config
        self._exact = counts.cells.exact
        self._seed = seed
        self._ladder = sorted({*budgets, *rungs_below(budgets[-1:])})
        self._episodes = min(budgets[-1], max(_LONGEST // spec.horizon, 1))
        self._candidates = {repr(each): each for each in Exploration.candidates(config)}
        self._steps = dict.fromkeys(self._candidates, 0)
        self._work = 0.0

    def heats(self, race: Race[float]) -> Iterator[Mapping[str, Iterator[float]]]:
        yield {name: self._trials(name) for name in self._candidates}

    def losses(self, race: Race[float], name: str) -> np.ndarray:
        """What one candidate alone earns above the optimum is luck, and so is cut off."""
        scores = []
        for trial, (score, world) in enumerate(zip(race.outcomes[name], self._order, strict=False)):
            rivals = [each[trial] for each in race.outcomes.values() if trial < len(each)]
            scores.append(min(score, max(world.best / world.room, median(rivals))))
        return -np.array(scores)

    def enough(self, race: Race[float]) -> bool:
        losses = np.array([*race.losses().values()])
        count = losses.shape[1]
        alike = np.ptp(losses, axis=0).max() < self.rules.resolution
        return bool(alike and count >= self.rules.min_trials) or (
            self._work >= _STEPS and count > 1
        )

    def progress(self, race: Race[float], count: int) -> tuple[str, int, int]:
        return "Rehearsing the agent", min(round(100 * self._work / _STEPS), 99), 100

    def findings(self, race: Race[float]) -> Findings:
        exploration = self._candidates[self._winner(race)]
        gaps, returns, regrets = self._forecast(exploration)
        # The race is too short to show what only a long search finds. And where nothing solves the
        # held-out sources, the prior has earned no trust, so the boldest need only be no worse.
        if gaps[:, -1].mean() >= LARGE_GAP and self._episodes < self._ladder[-1]:
            boldest = max(self._candidates.values(), key=lambda each: each.optimism)
            bold_gaps, bold_returns, bold_regrets = self._forecast(boldest)
            if bold_gaps[:, -1].mean() < gaps[:, -1].mean() + _NO_WORSE:
                exploration = boldest
                gaps, returns, regrets = bold_gaps, bold_returns, bold_regrets
        doubts = [f"{doubt}. The forecast may be far too hopeful." for doubt in self._doubts]
        rehearsal = Rehearsal(
            budgets=self._ladder,
            gaps=gaps,
            chosen="cells",
            tried={},
            warnings=doubts,
            unit="episodes",
            reference=OWN_TABLE,
            settings={"optimism": exploration.optimism, "impatience": exploration.impatience},
            calibration=Calibration.of(gaps[:0], self._ladder, regrets, gaps),
            returns=returns,
            controller_returns=None if self._controller is None else self._controller[: len(gaps)],
        )
        solved = [world.solvable for world in self._worlds]
        return Findings(rehearsal, solved, lost=float(gaps[:, -1].mean()))

    def _winner(self, race: Race[float]) -> str:
        """The leader, or a clearly quicker candidate, as steps are what a live task costs."""
        close = [name for name in race.alive if not race.lags(name, 1.0, self.rules.resolution)]
        quickest = min(close, key=self._steps.__getitem__)
        quicker = self._steps[quickest] < _QUICKER * self._steps[race.leader]
        return quickest if quicker else race.leader

    def _player(self, world: World, exploration: Exploration, episodes: int) -> Player:
        posterior = TablePosterior(world.prior, self._spec.num_actions, self._config)
        return Player(self._spec, posterior, exploration, episodes, self._exact)

    def _trials(self, name: str) -> Iterator[float]:
        spec = self._spec
        discount = spec.discount * (1 - self._config.trial_discount_loss) ** (1 / spec.horizon)
        for trial, world in enumerate(self._order):
            player = self._player(world, self._candidates[name], self._episodes)
            total = 0.0
            for episode in range(self._episodes):
                rewards = world.episode(player, np.random.default_rng([self._seed, trial, episode]))
                total += float(rewards @ discount ** np.arange(len(rewards)))
            self._steps[name] += player.steps
            steps = max(player.steps, player.planned / _LEVELS)
            self._work += steps * (1 + len(world.prior.moves.base) / _LARGE)
            yield total / self._episodes / world.room

    def _forecast(self, exploration: Exploration) -> tuple[Tensor, Tensor, list[list[Regret]]]:
        """Some sources' gaps and returns `[K, R]` along the ladder, and what their beliefs said."""
        cost = self._ladder[-1] * self._spec.horizon * (1 if self._exact else _CONTINUUM)
        fewest = VOUCHING if self._exact and len(self._worlds) >= VOUCHING else 3
        worlds = self._worlds[: min(_FORECAST, max(_STEPS // cost, fewest))]
        paths = [list(self._path(world, exploration)) for world in worlds]
        returns = torch.tensor(
            [[value for value, _ in path] for path in paths], dtype=torch.float64
        )
        gaps = [[*map(world.gap, row)] for world, row in zip(worlds, returns.tolist(), strict=True)]
        return returns.new_tensor(gaps), returns, [[regret for _, regret in path] for path in paths]

    def _path(self, world: World, exploration: Exploration) -> Iterator[tuple[float, Regret]]:
        player = self._player(world, exploration, self._ladder[-1])
        rng = np.random.default_rng(self._seed)
        for episode in range(1, self._ladder[-1] + 1):
            world.episode(player, rng)
            if episode in self._ladder:
                levels = greedy_levels(player.posterior.model(world.size), self._spec, self._config)
                regret = player.regret(world.size) if self._exact else _UNKNOWN
                yield world.value(levels), regret
