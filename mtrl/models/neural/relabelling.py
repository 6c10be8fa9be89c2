"""Replay batches, in which the world model turns one task's transitions into another's.

The next state moves by the difference between the two tasks' predictions, so it keeps the noise and
the detail that the model lacks. What cannot differ between tasks stays as it was observed. Where
the model misses jumps, a step keeps its own dynamics, and only its reward is another task's.

The model also answers for actions that were not taken, which shows a critic how Q depends on them.
"""

from dataclasses import replace

import torch
from torch import Tensor

from mtrl.core.actions import Discrete
from mtrl.models.neural.aids import Aids
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.imitation import Imitated
from mtrl.models.neural.normalizer import NormalizedBatch
from mtrl.models.neural.posterior import VectorPrior
from mtrl.models.neural.temporal_difference import ReplayBatch
from mtrl.models.neural.world_model import WorldModel, termination_probability

# A step serves another task too if no standardised output differs by more than the first number,
# and its episode's last reward differs by at most the second times the rise since its first.
_ALIKE_STEP, _ALIKE_END = 0.3, 0.5


@torch.no_grad()
def sample_replay(
    control: TrainedControl,
    vectors: Tensor,
    data: NormalizedBatch,
    size: int,
    imagined_share: float = 0.0,
    follows: Tensor | None = None,
    aids: Aids | None = None,
    imitated: Imitated | None = None,
) -> ReplayBatch:
    """`size` rows of `data`, whose tasks have these `vectors [T, K]`, partly relabelled.

    The `imagined_share` of the rows gets the actor's action, and the model's outcome of that. A
    row that is not relabelled goes on for up to `td_steps`, through those that `follows [M]` marks,
    and gets the `aids` to exploration. A share is drawn from the `imitated` rows. So are half of
    the relabelled ones, which are imitated for their new task if they serve it alike.
    """
    model, prior, config = control.model, control.prior, control.config
    places = torch.randint(len(data), [size], device=vectors.device)
    count = int(config.relabel_share * control.relabels * size) if len(vectors) > 1 else 0
    if imitated:
        shown = int(config.demonstration_share * size)
        places[: count // 2] = imitated.draw(count // 2)
        places[size - shown :] = imitated.draw(shown)
    cloned = imitated.weights[places] > 0 if imitated else torch.zeros_like(places).bool()
    batch = data[places]
    row_vectors = vectors[batch.tasks]
    kept = _own_numbers(control, relabelling=count > 0)
    if count:
        drawn = _draw_tasks(control, vectors, count)
        drawn[:, :kept] = row_vectors[:count, :kept]
        relabelled = relabel(model, prior, batch[:count], row_vectors[:count], drawn)
        if imitated:
            rows = cloned[:count].nonzero()[:, 0]
            changes = (relabelled.outputs - batch[:count].outputs)[rows].abs().amax(1)
            cloned[rows] = changes < _ALIKE_STEP
        if imitated and len(rows := cloned[:count].nonzero()[:, 0]):  # A user's φ may need a row.
            first, last = (data[each[places[rows]]] for each in (imitated.firsts, imitated.lasts))
            cloned[rows] = _ends_alike(control, first, last, row_vectors[rows], drawn[rows])
        row_vectors[:count] = drawn
        batch.deltas[:count] = relabelled.deltas
        batch.outcomes[:count] = relabelled.outcomes
    if kept and len(vectors) > 1:  # A new z lies between the sources', where Q must be smooth.
        jitter = _jitter(prior, size, config) * torch.rand_like(row_vectors[:, :1])
        row_vectors[:, :kept] += jitter[:, :kept]
    order = torch.randperm(size, device=vectors.device)
    batch, row_vectors = batch[order], row_vectors[order]
    places, real, cloned = places[order], order >= count, cloned[order]
    if imagined_share:
        rows = torch.rand(size, device=vectors.device) < imagined_share
        real, cloned = real & ~rows, cloned & ~rows
        rows = rows.nonzero()[:, 0]
        imagined = _imagine(control, batch[rows], row_vectors[rows])
        batch.actions[rows] = imagined.actions
        batch.deltas[rows] = imagined.deltas
        batch.outcomes[rows] = imagined.outcomes
    replay = _as_replay(control, batch, prior.embed(row_vectors))
    bonus = aids.bonus if aids else None
    if bonus is not None:
        replay.rewards.add_(bonus[places] * real)
    if aids is not None:
        replay.returns.copy_(aids.returns[places].where(real, -torch.inf))
    replay.cloned.copy_(cloned)
    if follows is not None:
        _prolong(control, replay, data, follows, bonus, places, real)
    return replay


def _own_numbers(control: TrainedControl, relabelling: bool) -> int:
    """How many first numbers of z stay each row's own: all, those of the dynamics, or none."""
    if not relabelling:
        return sum(control.model.ranks)
    return 0 if control.predicts else control.model.ranks[0]


def _ends_alike(
    control: TrainedControl, first: NormalizedBatch, last: NormalizedBatch, old: Tensor, new: Tensor
) -> Tensor:
    """`[B]`: whether episodes with these `first` and `last` steps do for the `new` vectors too.

    With a sparse reward, a step on the way to one goal pays the same in all tasks.
    """
    relabelled = relabel(control.model, control.prior, last, old, new)
    start, end, other = (rewards_and_ends(control, each)[0] for each in (first, last, relabelled))
    return (other - end).abs() <= _ALIKE_END * (end - start).abs()


def _prolong(
    control: TrainedControl,
    replay: ReplayBatch,
    data: NormalizedBatch,
    follows: Tensor,
    bonus: Tensor | None,
    places: Tensor,
    real: Tensor,
) -> None:
    """Add, in place, the steps after the `places [B]` in `data` of the rows that are `real [B]`."""
    rows = real.nonzero()[:, 0]
    places = places[rows]
    config, discrete = control.config, isinstance(control.model.normalizer.space, Discrete)
    for _ in range((config.q_td_steps if discrete else config.td_steps) - 1):
        rows, places = rows[follows[places]], places[follows[places]] + 1
        step = _as_replay(control, data[places], replay.embeddings.index_select(0, rows))
        weights = control.actor_critic.discount * replay.continues[rows]
        replay.rewards[rows] += weights * (step.rewards + (0 if bonus is None else bonus[places]))
        replay.continues[rows] = weights * step.continues
        replay.next_states.index_copy_(0, rows, step.next_states)
        if replay.next_legal is not None and step.next_legal is not None:
            replay.next_legal[rows] = step.next_legal


def rewards_and_ends(control: TrainedControl, batch: NormalizedBatch) -> tuple[Tensor, Tensor]:
    """The rewards `[B]` with the value of all steps after a termination, and its chance `[B]`."""
    normalizer, discount = control.model.normalizer, control.actor_critic.discount
    ends = termination_probability(batch.outcomes[:, 1], control.config.termination_margin)
    value_after_end = normalizer.zero_reward * discount / (1 - discount)
    return batch.outcomes[:, 0] + ends * (normalizer.end_reward + value_after_end), ends


def _as_replay(control: TrainedControl, batch: NormalizedBatch, embeddings: Tensor) -> ReplayBatch:
    model, (rewards, ends) = control.model, rewards_and_ends(control, batch)
    return ReplayBatch(
        states=batch.states,
        embeddings=embeddings,
        actions=batch.actions,
        rewards=rewards,
        next_states=model.normalizer.next_states(batch.states, batch.deltas),
        continues=1 - ends,
        returns=torch.full_like(ends, -torch.inf),
        cloned=torch.zeros_like(ends),
        legal=batch.legal,
        next_legal=batch.next_legal,
    )


@torch.no_grad()
def relabel(
    model: WorldModel, prior: VectorPrior, batch: NormalizedBatch, old: Tensor, new: Tensor
) -> NormalizedBatch:
    """`batch`, which was observed under the `old` vectors `[B, K]`, under the `new` ones."""
    if not prior.varies.any():
        return batch
    features = model.encode(batch.states, batch.actions)
    deltas = batch.deltas
    if dynamics_vary := prior.varies[:-2].any():
        deltas = deltas + model.delta_changes(features, new - old)
    outcomes = model.outcomes(features, batch.states, batch.actions, deltas, new)
    shared = batch.outcomes
    if dynamics_vary:  # It keeps what the model cannot predict, such as a rare bonus.
        before = model.outcomes(features, batch.states, batch.actions, batch.deltas, new)
        shared = shared + outcomes - before
    return replace(batch, deltas=deltas, outcomes=outcomes.where(prior.varies[-2:], shared))


def _draw_tasks(control: TrainedControl, vectors: Tensor, count: int) -> Tensor:
    """`[count, K]`, each near one of the `vectors`, or between that and their mean.

    Some join the dynamics of one with the rewards of another, as a new task may.
    """
    config, split = control.config, control.model.ranks[0]
    drawn, others = vectors[torch.randint(len(vectors), [2, count], device=vectors.device)]
    joined = int(config.recombined_share * count)
    drawn[:joined, :split] = others[:joined, :split]
    drawn += _jitter(control.prior, count, config)
    blend = torch.rand(count, 1, device=vectors.device) / config.blend_share
    return vectors.mean(0).lerp(drawn, blend.clamp(max=1))


def _jitter(prior: VectorPrior, count: int, config: NeuralConfig) -> Tensor:
    """`[count, K]`, Gaussian with a multiple of the covariance between neighbouring sources."""
    values, axes = torch.linalg.eigh(prior.local_covariance)
    noise = torch.randn(count, len(values), device=values.device)
    jitter: Tensor = config.relabel_jitter * noise @ (axes * values.clamp(min=0).sqrt()).T
    return jitter


def _imagine(control: TrainedControl, batch: NormalizedBatch, vectors: Tensor) -> NormalizedBatch:
    """One step of the model from the states of `batch`, by the actor with further noise."""
    model = control.model
    actions = control.actor_critic.sample(batch.states, control.prior.embed(vectors))
    noise = control.config.imagined_action_noise * torch.randn_like(actions)
    actions = (actions + noise).clamp(-1, 1)
    features = model.encode(batch.states, actions)
    deltas = model.deltas(features, vectors)
    outcomes = model.outcomes(features, batch.states, actions, deltas, vectors)
    return replace(batch, actions=actions, deltas=deltas, outcomes=outcomes)
