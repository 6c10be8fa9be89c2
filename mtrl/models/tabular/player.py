"""Acts on cells: it updates the belief after each step, and plans on it with optimism."""

import math
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from mtrl.core.simulator import Spec
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.planning import q_levels
from mtrl.models.tabular.posterior import MeanTable, TablePosterior

# A plan of up to so many levels times entries is made anew at every step.
_CHEAP = 400_000
# Where the number of episodes is unknown, at least so many more are assumed.
_ASSUMED = 5
# With more steps to go for each pair than this, every pair is tried once.
_AMPLE = 10


@dataclass(frozen=True)
class Exploration:
    """How an agent plans while it learns.

    Attributes:
        optimism: β with 100 steps to go. It grows with the logarithm of the steps that are left.
        impatience: Each step ahead counts less by this share.
    """

    optimism: float
    impatience: float


# With nothing to go by, and wherever a task turns out to be unlike the sources.
UNINFORMED = Exploration(1.5, 0.01)
# With sources, until a rehearsal has chosen.
UNREHEARSED = Exploration(0.3, 0.01)


class Player:
    """One task's `belief`, and where it is among its `episodes`, if their number is known.

    Args:
        discrete: Whether a pair's first visits can change the plan. In a continuum they are common
            and each says little.

    Attributes:
        planned: How many steps had been taken when the present plan was made.
    """

    def __init__(
        self,
        spec: Spec,
        belief: TablePosterior,
        temper: Exploration,
        episodes: int | None,
        discrete: bool = True,
    ) -> None:
        self.spec, self.belief, self.temper, self.episodes = spec, belief, temper, episodes
        self.steps = self.finished = self.time = 0
        self.planned: int | None = None
        self._discrete = discrete
        self._plan: list[Array] = []
        self._period = 1

    def q_values(self, num_cells: int) -> Array:
        """The optimistic Q `[A, S]` for the present step."""
        left = self.spec.horizon - self.time
        if self.planned is None or self._plan[0].shape[1] != num_cells:
            model, strange = self.belief.model(num_cells), self.belief.strangeness
            model = replace(model, rewards=model.rewards + self._verification(model))
            own, to_go = self.temper, self._steps_to_go()
            optimism = own.optimism + strange * (UNINFORMED.optimism - own.optimism)
            optimism *= math.log1p(to_go) / math.log(101)
            impatience = own.impatience + strange * (UNINFORMED.impatience - own.impatience)
            # A short cut may lie behind any unknown outcome, but that is worth a search only while
            # there are steps enough to try the pairs.
            hope = min(optimism, 1) * min(to_go / len(model.rewards), 1)
            levels = q_levels(model, self.spec.discount * (1 - impatience), optimism, hope)
            self._plan, self.planned = list(islice(levels, left)), self.steps
            work = len(self._plan) * (len(model.probabilities) + 4 * len(model.rewards))
            self._period = -(-work // _CHEAP)
        return self._plan[min(left, len(self._plan)) - 1]

    def observe(
        self, pair: int, entered: Array, shares: Array, reward: float, terminated: bool, last: bool
    ) -> None:
        """One step, which `entered [k]` some cells with these `shares [k]`."""
        visits = round(self.belief.condition(pair, entered, shares, terminated, reward))
        self.steps, self.time = self.steps + 1, self.time + 1
        if last or self.time == self.spec.horizon:
            self.finished, self.time, self.planned = self.finished + 1, 0, None
        # Early data changes the plan the most, so it is renewed whenever a count has doubled.
        doubled = (visits if self._discrete else self.steps).bit_count() == 1
        if doubled or self.steps - (self.planned or 0) >= self._period:
            self.planned = None

    def _verification(self, model: MeanTable) -> Array | float:
        """A bonus `[N]` for untried pairs, where there are steps enough to try them all.

        A belief can be sure and wrong about a pair that it never visits. The bonus is worth a
        detour of about a tenth of the steps that are left for each pair.
        """
        spare = self._steps_to_go() / (_AMPLE * len(model.rewards)) - 1
        if spare <= 0:
            return 0.0
        upside = float(model.rewards.max() - np.median(model.rewards))
        bonus = min(spare, self.spec.horizon) * upside
        return np.where(self.belief.untried(len(model.rewards)), bonus, 0.0)

    def _steps_to_go(self) -> int:
        horizon = self.spec.horizon
        if self.episodes is None or self.finished >= self.episodes:
            return max(_ASSUMED * horizon, self.steps)
        return (self.episodes - self.finished) * horizon - self.time
