"""Acts on cells: it updates the posterior after each step, and plans on it with optimism."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mtrl.core.belief import Regret
from mtrl.core.simulator import Spec
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.planning import Plan, greedy_levels, plan_ahead, table_regret
from mtrl.models.tabular.posterior import TablePosterior
from mtrl.models.tabular.table import MeanTable


@dataclass(frozen=True)
class Exploration:
    """How an agent plans while it learns.

    Attributes:
        optimism: β, which is scaled by the logarithm of the steps that are left.
        impatience: A plan's discount is γ·(1 − impatience).
        thorough: Try every pair once, after the first episode. A bound that rests on the task's own
            data stays large for as long as a policy could reach a pair that is untried.
    """

    optimism: float
    impatience: float
    thorough: bool = False

    @classmethod
    def default(cls, config: TabularConfig) -> "Exploration":
        """With sources, until a rehearsal has chosen."""
        return cls(config.optimism, config.impatience)

    @classmethod
    def scratch(cls, config: TabularConfig) -> "Exploration":
        """Without sources."""
        return cls(config.scratch_optimism, config.scratch_impatience)

    @classmethod
    def candidates(cls, config: TabularConfig) -> list["Exploration"]:
        """Those that a rehearsal tries, with the default first."""
        others = (cls(*pair) for pair in config.candidates)
        return list(dict.fromkeys([cls.default(config), *others]))


class Player:
    """One task's `posterior`, and where it is among its `episodes`, if their number is known.

    Args:
        exact: Whether cells are whole states. In a continuum a pair's first visits are common and
            each says little, so they do not renew the plan.

    Attributes:
        steps: How many it has observed, `time` of them in the present episode.
        finished: The episodes that have ended.
        starts: The first cell of each episode.
        planned: The levels of all plans that it has made.
    """

    def __init__(
        self,
        spec: Spec,
        posterior: TablePosterior,
        exploration: Exploration,
        episodes: int | None,
        exact: bool = True,
    ) -> None:
        self.spec = spec
        self.posterior = posterior
        self.exploration = exploration
        self.episodes = episodes
        self.steps = self.finished = self.time = self.planned = 0
        self.starts: list[int] = []
        self._exact = exact
        self._config = posterior.config
        self._plan: Plan | None = None
        # The step from which the planning budget allows a new plan.
        self._due = 0
        # Σ 1/n over the steps since the plan was made, with n the visit count of each.
        self._growth = 0.0

    def q_values(self, num_cells: int) -> Array:
        """The optimistic Q `[A, S]` for the present step. See `legal` for the actions to avoid."""
        if self._plan is None or self._plan.levels[0].shape[1] != num_cells:
            self._plan = self._replan(num_cells)
        return self._plan.at(self.spec.horizon - self.time)

    def legal(self, cell: int, mask: Array | None = None) -> Array | None:
        """The present `mask [A]` if there is one, and otherwise what is remembered of `cell`."""
        if mask is not None:
            return mask
        remembered = self.posterior.legal(cell + 1)
        return None if remembered is None else remembered[cell]

    def observe(
        self,
        pair: int,
        entered: Array,
        shares: Array,
        reward: float,
        terminated: bool,
        last: bool,
        mask: Array | None = None,
        next_mask: Array | None = None,
    ) -> None:
        """One step, which `entered [k]` some cells with these `shares [k]`."""
        cell = pair // self.spec.num_actions
        visits = round(self.posterior.condition(pair, entered, shares, terminated, reward))
        new_mask = self.posterior.masks.remember(cell, mask)
        if self._exact:  # In a continuum, a step's shares reach cells that it did not enter.
            new_mask |= self.posterior.masks.remember(int(entered[0]), next_mask, acted=False)
        if not self.time:
            self.starts.append(cell)
        self.steps += 1
        self.time += 1
        self._growth += 1 / visits
        if last or self.time == self.spec.horizon:
            self.end_episode()
        # Early data changes the plan the most, so a count that has doubled overrules the budget.
        doubled = (visits if self._exact else self.steps).bit_count() == 1
        stale = self.steps >= self._due and self._growth >= self._config.replan_growth
        if new_mask or doubled or stale:
            self._plan = None

    def end_episode(self) -> None:
        self.finished += 1
        self.time = 0
        self._plan = None

    def regret(self, num_cells: int, judge: TablePosterior | None = None) -> Regret:
        """That of the mean table's policy from the episodes' starts, in tables from `judge`."""
        model = self.posterior.model(num_cells)
        levels = greedy_levels(model, self.spec, self._config)
        if judge is not None:
            model = replace(judge.model(num_cells), legal=model.legal)
        starts = np.bincount(self.starts, minlength=num_cells) / len(self.starts)
        return table_regret(model, levels, starts, self.spec.discount, self._config)

    def state(self) -> dict[str, Any]:
        """All that it has learned and planned, as values that an archive takes."""
        plan = self._plan
        return {
            "posterior": self.posterior.state(),
            "episodes": self.episodes,
            "steps": self.steps,
            "finished": self.finished,
            "time": self.time,
            "starts": list(self.starts),
            "plan": None if plan is None else [np.stack(plan.levels), plan.cycle],
            "due": self._due,
            "growth": self._growth,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go on from the `state` of a player that was built alike, but perhaps for `episodes`."""
        self.posterior.restore(state["posterior"])
        self.steps = state["steps"]
        self.finished = state["finished"]
        self.time = state["time"]
        self.starts = list(state["starts"])
        self._due = state["due"]
        self._growth = state["growth"]
        self._plan = None
        if state["plan"] is not None and state["episodes"] == self.episodes:
            levels, cycle = state["plan"]
            self._plan = Plan(list(levels), cycle)

    def _replan(self, num_cells: int) -> Plan:
        config = self._config
        model = self.posterior.model(num_cells)
        to_go = self._steps_to_go()
        per_pair = to_go / len(model.of_legal(model.rewards))
        model = replace(model, rewards=model.rewards + self._coverage_bonus(model, per_pair))
        # The less the task is like the sources, the more it explores as if there were none.
        chosen = self.exploration
        ood = self.posterior.ood_score
        optimism = chosen.optimism + ood * (config.scratch_optimism - chosen.optimism)
        optimism *= math.log1p(to_go) / math.log(1 + config.optimism_steps)
        impatience = chosen.impatience + ood * (config.scratch_impatience - chosen.impatience)
        plan = plan_ahead(
            model,
            discount=self.spec.discount * (1 - impatience),
            steps=self.spec.horizon - self.time,
            config=config,
            optimism=optimism,
            # An unseen outcome may be a short cut, but only steps to spare can find out.
            unseen_value=min(optimism, 1) * min(per_pair, 1),
        )
        self.planned += len(plan.levels)
        work = len(plan.levels) * (len(model.probabilities) + 4 * len(model.rewards))
        self._due = self.steps + math.ceil(work / config.planning_budget)
        self._growth = 0.0
        return plan

    def _coverage_bonus(self, model: MeanTable, steps_per_pair: float) -> Array | float:
        """min(steps per pair / `coverage_steps` − 1, H)·(max r − median r) for untried pairs `[N]`.

        A posterior can be sure and wrong about a pair that it never visits.
        """
        spare = steps_per_pair / self._config.coverage_steps - 1
        if self.exploration.thorough and self.finished:
            spare = self.spec.horizon
        if spare <= 0:
            return 0.0
        rewards = model.of_legal(model.rewards)
        bonus = min(spare, self.spec.horizon) * float(rewards.max() - np.median(rewards))
        return np.where(self.posterior.untried(len(model.rewards)), bonus, 0.0)

    def _steps_to_go(self) -> int:
        horizon = self.spec.horizon
        if self.episodes is None or self.finished >= self.episodes:
            return max(self._config.assumed_episodes * horizon, self.steps)
        return (self.episodes - self.finished) * horizon - self.time
