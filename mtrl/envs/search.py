"""Optimal values by search, for deterministic tasks in a plane that pay only when they end."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from mtrl.core.simulator import Spec, Step
from mtrl.envs.physics import Bounds

Move = Callable[[Tensor, Tensor], Step]

_GRID_POINTS = 200
_BEAM_WIDTH = 512


def search_q(move: Move, handles: Tensor, box: Bounds, spec: Spec, max_steps: int) -> Tensor:
    """Q* `[B, A]` at `handles [B, 2]`, by a beam search from every pair at once.

    Value iteration on a grid only decides which paths to keep. Each result is the return of a real
    sequence of actions, so it can fall short of Q* but never exceed it.

    Args:
        move: Steps states `[n, 2]` with actions `[n]`. Rewards are at most 1, and 0 unless the
            episode ends.
        handles: The states to start from.
        box: The states outside which every episode ends.
        spec: Gives A and γ.
        max_steps: The most steps in an episode.
    """
    heuristic = _grid_values(move, box, spec, max_steps, handles.device)
    step = _expand(move, handles, spec)
    best = torch.full_like(step.rewards, -torch.inf)
    roots = torch.arange(len(best), device=handles.device)
    for depth in range(max_steps):
        ended = step.terminated
        weight = spec.discount**depth
        best.scatter_reduce_(0, roots[ended], weight * step.rewards[ended], "amax")
        # A path is worth following only if success at its next step would beat the best so far.
        promising = ~ended & (best[roots] < weight * spec.discount)
        roots = roots[promising]
        states = step.next_states.handles[promising]
        if not len(roots) or depth == max_steps - 1:
            break
        kept = _best_of_each(roots, _interpolate(heuristic, box, states))
        roots = roots[kept].repeat_interleave(spec.num_actions)
        step = _expand(move, states[kept], spec)
    # The paths that are left ran out of time, and so earned nothing.
    best[roots] = best[roots].clamp(min=0)
    return best.view(-1, spec.num_actions)


def grid_over(box: Bounds, points: int, device: torch.device) -> Tensor:
    """The states `[points², 2]` of an evenly spaced grid."""
    axes = (torch.linspace(*ends, points, dtype=torch.float64, device=device) for ends in box)
    return torch.cartesian_prod(*axes)


def _expand(move: Move, states: Tensor, spec: Spec) -> Step:
    """The `n·A` answers to every action in each of `states [n, 2]`."""
    rows, actions = spec.actions.pairs(len(states), states.device)
    return move(states[rows], actions)


def _grid_values(
    move: Move, box: Bounds, spec: Spec, max_steps: int, device: torch.device
) -> Tensor:
    """An estimate of V* `[points, points]` on a grid over the box."""
    step = _expand(move, grid_over(box, _GRID_POINTS, device), spec)
    # Without a discount nothing would draw the beam towards a goal that it can reach later.
    weight = min(spec.discount, 0.99) * ~step.terminated
    values = step.rewards.new_zeros(_GRID_POINTS, _GRID_POINTS)
    for _ in range(max_steps):
        q = step.rewards + weight * _interpolate(values, box, step.next_states.handles)
        values = q.view(*values.shape, -1).amax(2)
    return values


def _interpolate(values: Tensor, box: Bounds, states: Tensor) -> Tensor:
    """The grid's `values` at `states [n, 2]`, bilinearly."""
    low, high = states.new_tensor(box).T
    points = 2 * (states - low) / (high - low) - 1
    return grid_sample(values.T[None, None], points[None, None], align_corners=True).flatten()


def _best_of_each(groups: Tensor, scores: Tensor) -> Tensor:
    """The indices of the `_BEAM_WIDTH` highest `scores [n]` in each of `groups [n]`."""
    order = scores.argsort(descending=True, stable=True)
    grouped, regroup = groups[order].sort(stable=True)
    rank = torch.arange(len(groups), device=groups.device) - torch.searchsorted(grouped, grouped)
    return order[regroup][rank < _BEAM_WIDTH]
