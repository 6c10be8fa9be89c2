"""Plans over the very states that a task has shown, as real-time heuristic search does.

    Q(s, a) = (Σ (r + γ·V(s′)) + w·P(s, a)) / (n + w)

The sum is over the n steps that took a in s, so a loop loses its value at once. Fine-tuning alone
would stay in that loop until the episode's end. The prior P is the sources' Q-network Q₀, unless
the world model expects the pair to enter a state ŝ in which the task has been:

    P(s, a) = (1 − ε)·(r̄(ŝ) + γ·V(ŝ)) + ε·Q₀(s, a)

Here r̄ is what entering ŝ has paid, and V(ŝ) counts only as far as episodes went on from there. So
a goal that was found is known from every side, and new states are tried before new ways to old
ones. The small ε has those tried in the end, in case the task moves otherwise than the sources.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mtrl.core.experience import Experience, transitions_of
from mtrl.linalg.distinct import distinct, fingerprints
from mtrl.models.neural.planner import Controller, QTable

# ε / (1 − γ). A plan can repeat an untried pair, which then keeps about this share of its Q₀.
_DOUBT = 0.2


def states_recur(steps: Sequence[Experience]) -> bool:
    """Whether there are `steps`, and at least half of them began where another did."""
    return 0 < 2 * len({step.observation.tobytes() for step in steps}) <= len(steps)


def recalled_q_values(
    controller: Controller, steps: Sequence[Experience], horizon: int, observation: np.ndarray
) -> Tensor | None:
    """Q `[1, A]` by a task's latest `steps`, if they have been here or their states recur."""
    steps = _latest(steps, controller)
    been_here = any(np.array_equal(step.observation, observation) for step in steps)
    if been_here or states_recur(steps):
        return Recall(controller, steps, horizon, observation).q_values()
    return None


def known_ways(
    controller: Controller, steps: Sequence[Experience], returns: Sequence[float], horizon: int
) -> QTable | None:
    """How the latest `steps` lead back to any episode whose return was above the worst.

    A few episodes of fine-tuning do not teach that to a network.
    """
    latest = _latest(steps, controller)
    if not states_recur(latest):
        return None
    # The last entry stands for an episode that has not ended.
    better = torch.tensor([*(np.array(returns) > min(returns)).tolist(), False])
    ends = torch.tensor([step.last for step in steps]).long()
    paid = better[ends.cumsum(0) - ends][-len(latest) :]
    return Recall(controller, latest, horizon).table(paid) if paid.any() else None


def _latest(steps: Sequence[Experience], controller: Controller) -> Sequence[Experience]:
    return steps[max(len(steps) - controller.control.config.recall_steps, 0) :]


class Recall:
    """The S distinct states of a task's `steps`, and of the `present` observation, if any."""

    @torch.no_grad()
    def __init__(
        self,
        controller: Controller,
        steps: Sequence[Experience],
        horizon: int,
        present: np.ndarray | None = None,
    ) -> None:
        self._controller = controller
        self._rows = rows = transitions_of([steps]).to(controller.vector.device)
        seen = [rows.observations, rows.next_observations]
        if present is not None:
            seen.append(torch.from_numpy(present)[None].to(rows.observations))
        observations = torch.cat(seen)
        first, places = distinct(fingerprints(observations))
        self._left, self._entered = places[: 2 * len(rows)].chunk(2)
        self._present = places[-1:]
        self._states = controller.control.states(observations[first])
        self._prior = controller.q_values(observations[first], horizon).double()
        self._legal = self._prior.isfinite()
        if rows.legal is not None and rows.next_legal is not None:
            self._legal[self._left], self._legal[self._entered] = rows.legal, rows.next_legal
        self._pairs = self._left * self._prior.shape[1] + rows.actions
        self._counts = self._sum_by_pair(None)
        self._arrivals = self._entered.bincount(minlength=len(first))
        self._expected, self._linked = self._expected_states()

    def q_values(self) -> Tensor:
        """Q `[1, A]` at the present observation."""
        return self._iterate_values(self._legal)[self._present]

    def table(self, paid: Tensor) -> QTable:
        """The best known ways to the states of the steps that `paid [n]` marks.

        They take no action whose outcome is unknown. States without such a way are left out.
        """
        known = self._legal & (self._linked | (self._counts > 0))
        leads = torch.zeros_like(known[:, 0]).index_fill(0, self._left[paid.to(known.device)], True)
        while True:
            taken = self._sum_by_pair(leads[self._entered].double()) > 0
            more = leads | (known & (taken | self._linked & leads[self._expected])).any(1)
            if more.equal(leads):
                break
            leads = more
        allowed = known.where(known.any(1, keepdim=True), self._legal)
        q_values = self._iterate_values(allowed)
        # An unknown outcome ranks below the worst known one.
        least = q_values.where(allowed, torch.inf).amin(1, keepdim=True).float()
        least = least.nextafter(least.new_tensor(-torch.inf))
        return QTable(self._states[leads], q_values.float().where(allowed, least)[leads])

    def _iterate_values(self, allowed: Tensor) -> Tensor:
        """Q `[S, A]`, where only the `allowed [S, A]` actions are taken later."""
        rows, discount = self._rows, self._controller.actor_critic.discount
        weight, doubt = self._controller.control.config.recall_weight, _DOUBT * (1 - discount)
        # A start may never have been entered.
        q_values, usual = self._prior, rows.rewards.median()
        for _ in range(round(2 / (1 - discount))):
            values = q_values.where(allowed, -torch.inf).amax(1)
            targets = rows.rewards + discount * values[self._entered].where(~rows.terminated, 0.0)
            entering = self._entered.bincount(targets, len(values)) / self._arrivals
            entering = entering.where(self._arrivals > 0, usual + discount * values)
            foreseen = (1 - doubt) * entering[self._expected] + doubt * self._prior
            prior = foreseen.where(self._linked, self._prior)
            q_values = (self._sum_by_pair(targets) + weight * prior) / (self._counts + weight)
        return q_values

    def _expected_states(self) -> tuple[Tensor, Tensor]:
        """The state `[S, A]` that is nearest to each pair's prediction, and whether it is that one.

        It must lie within half of the way to its own nearest neighbour.
        """
        model, states, shape = self._controller.model, self._states, self._prior.shape
        starts = states.repeat_interleave(shape[1], 0)
        actions = torch.eye(shape[1]).to(states).repeat(shape[0], 1)
        deltas = model.deltas(model.encode(starts, actions), self._controller.vector)
        misses, nearest = torch.cdist(model.normalizer.next_states(starts, deltas), states).min(1)
        spacing = torch.cdist(states, states).fill_diagonal_(torch.inf).amin(1).nan_to_num(posinf=0)
        return nearest.view(shape), (2 * misses < spacing[nearest]).view(shape)

    def _sum_by_pair(self, values: Tensor | None) -> Tensor:
        """`[S, A]`: the sum of each pair's `values [n]`, or else the number of its steps."""
        return self._pairs.bincount(values, self._prior.numel()).view_as(self._prior)
