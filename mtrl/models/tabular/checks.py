"""What a verdict on a table assumes: a cell is all that matters, and none is unexplored."""

from collections.abc import Iterator

import numpy as np
import torch

from mtrl.core.batches import Transitions
from mtrl.core.simulator import Spec
from mtrl.linalg.sizes import affordable
from mtrl.models.tabular.cells import StateAggregation, nearest
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.visits import VisitCounts
from mtrl.rehearsal.checks import Steps, above_mean, check_steps

# The test reads at most so many rows, in runs of so many.
_ROWS = 30_000
_RUN = 1000
# It splits a cell along so many principal directions of its observations, found from so many.
_DIRECTIONS = 4
_SAMPLE = 500

_LUMPED = (
    "Outcomes differ between observations that the agent takes for one state; rescale or "
    "discretise the number that matters, or set transfer.goal to judge by the policy's returns"
)


def check_state(
    rows: Transitions, cells: StateAggregation, spec: Spec, config: TabularConfig
) -> list[str]:
    """A doubt, if the outcomes of a task's cell and action can be predicted from anything else."""
    runs = torch.arange(len(rows), device=rows.tasks.device) // _RUN
    rows = rows[runs % -(-len(rows) // affordable(_ROWS, spec.observation_shape)) == 0]
    here, entered = (
        nearest(cells.points(each), cells.centres).cpu().numpy()
        for each in (rows.observations, rows.next_observations)
    )
    episodes, times = (each.cpu().numpy() for each in rows.episodes(spec.horizon))
    steps = Steps(
        tasks=rows.tasks.cpu().numpy(),
        episodes=episodes,
        times=times,
        states=here,
        actions=rows.actions.cpu().numpy(),
        rewards=rows.rewards.cpu().numpy(),
        entered=np.where(rows.terminated.cpu(), -1, entered),
    )
    lumps = ((_LUMPED, above_mean(each, here)) for each in _directions(rows, here))
    return check_steps(steps, config.residual_z, config.residual_share, lumps)


def check_exploration(counts: VisitCounts, spec: Spec, config: TabularConfig) -> list[str]:
    """A doubt, if some policy would often reach a pair that the sources have hardly tried."""
    size, actions = len(counts.cells), spec.num_actions
    pairs, entered, shown, starts, ended = (
        getattr(counts, name).cpu().numpy()
        for name in ("pairs", "entered", "counts", "starts", "terminated")
    )
    visits = np.bincount(pairs, shown, size * actions)
    seldom = (visits < config.min_source_visits).reshape(size, actions)
    if (legal := counts.seen_masks()) is not None:
        seldom &= legal
    onward = shown * ~ended / visits[pairs]
    # The largest probability of reaching such a pair, by value iteration on the pooled counts.
    reach = seldom.any(1).astype(float)
    for _ in range(spec.horizon - 1):
        ahead = np.bincount(pairs, onward * reach[entered], size * actions)
        reach, before = np.maximum(reach, ahead.reshape(size, actions).max(1)), reach
        if np.allclose(reach, before):
            break
    chance = float(np.average(reach[pairs // actions], weights=starts))
    if chance <= config.max_unexplored:
        return []
    return [
        f"The sources' exploration is unfinished, as a policy could reach pairs that they hardly "
        f"tried in {chance:.0%} of its episodes; raise source.samples"
    ]


def _directions(rows: Transitions, cells: Array) -> Iterator[Array]:
    """The observations `[n]` along the directions in which they vary most within their `cells`."""
    flat = rows.observations.flatten(1).float().cpu()
    index = torch.from_numpy(cells)
    means = flat.new_zeros(int(cells.max()) + 1, flat.shape[1]).index_add_(0, index, flat)
    within = flat - (means / index.bincount().clamp(min=1)[:, None])[index]
    spread = within.std(0, correction=0)
    varies = spread > 1e-4 * flat.abs().amax(0)
    within = within[:, varies] / spread[varies]
    # Independent numbers have no principal directions, so a few of them are each tried.
    if within.shape[1] > 2 * _DIRECTIONS:
        axes = torch.linalg.svd(within[:: -(-len(within) // _SAMPLE)], full_matrices=False)[2]
        within = within @ axes[:_DIRECTIONS].T
    yield from within.T.numpy()
