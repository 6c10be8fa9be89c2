"""What a round of learning leaves, and the rounds on fixed data."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError
from mtrl.core.seeding import seeded_globally
from mtrl.core.simulator import Spec
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.depth import choose_depth
from mtrl.models.neural.encoder import latent_spec
from mtrl.models.neural.family import fit_model_and_prior
from mtrl.models.neural.modules import check_module
from mtrl.models.neural.replay import Collected
from mtrl.models.neural.temporal_difference import TemporalDifference
from mtrl.models.neural.training import learner_of, train_actor_critic
from mtrl.rehearsal.record import Rehearsal


@dataclass(frozen=True, eq=False)
class Round:
    """All that learning needs to go on after `step` of its `steps` rounds.

    Attributes:
        collected: The live sources' steps so far.
        figures: This round's losses and mean return, by their tags in TensorBoard.
        order: The source that each task of the rows is.
        begun_at: If it goes on from a finished fit, the steps that every source had had by then.
        loss_state: The `state_dict` of the user's loss, if they gave one.
        demonstrated: The mean steps that the controller took on a source before the first round.
    """

    step: int
    steps: int
    control: TrainedControl
    collected: Collected | None
    figures: Mapping[str, float]
    rehearsal: Rehearsal | None = None
    order: Sequence[int] = ()
    begun_at: int | None = None
    loss_state: Mapping[str, Tensor] | None = None
    demonstrated: int = 0

    levels = ()

    @property
    def position(self) -> int:
        return sum(self.collected.steps) if self.collected else self.step


def td_update_ratio(spec: Spec, config: NeuralConfig) -> float:
    """The critics' updates for each step. A larger body takes more to learn."""
    if spec.box is None:
        return config.q_update_ratio
    dims = math.prod(latent_spec(spec, config).observation_shape) + spec.num_actions
    ratio = config.td_update_ratio + config.td_update_ratio_per_dim * dims
    return min(ratio, config.max_td_update_ratio)


def fixed_rounds(
    module: nn.Module,
    spec: Spec,
    rows: Transitions,
    seed: int,
    config: NeuralConfig,
    resume: Round | None = None,
    loss: nn.Module | None = None,
) -> Iterator[Round]:
    """Learn from `rows` alone. The actor keeps close to their actions, and nothing is imagined."""
    check_module(module, spec, config)
    config = without_history(config, "fixed data")
    loss = resumed_loss(loss, resume, rows.rewards.device)
    rounds = config.offline_rounds
    size = min(len(rows), config.offline_max_steps) / rounds
    model_updates = max(round(config.model_update_ratio * size), config.min_updates)
    td_updates = max(round(td_update_ratio(spec, config) * size), config.min_updates)
    control = resume.control if resume else None
    for step in range(resume.step if resume else 0, rounds):
        with seeded_globally(seed, "round", step):
            earlier = control or module
            control, losses = fit_model_and_prior(
                earlier, spec, rows, model_updates, config, loss=loss
            )
            vectors, encoded = control.prior.vectors, control.scaled(control.encoded(rows))
            learner = learner_of(control.actor_critic, config, config.imitation_weight)
            train_actor_critic(
                learner, control, vectors, encoded, td_updates, anneal=step + 1 == rounds
            )
        depth = choose_depth(control.model, vectors, encoded, spec.horizon, config)
        control = replace(control, actor_critic=learner.networks, depth=depth)
        figures = loss_figures(losses, learner)
        yield Round(step + 1, rounds, control, None, figures, loss_state=state_of(loss))


def without_history(config: NeuralConfig, sources: str) -> NeuralConfig:
    if config.history is True:
        raise InputError(f"model.history needs live envs, but the sources are {sources}.")
    return config.with_values(history=False)


def resumed_loss(
    loss: nn.Module | None, resume: Round | None, device: torch.device
) -> nn.Module | None:
    """A copy of the user's `loss`, as far as it has been trained."""
    if loss is None:
        return None
    loss = copy.deepcopy(loss).to(device)
    if resume and resume.loss_state is not None:
        loss.load_state_dict(resume.loss_state)
    return loss


def state_of(loss: nn.Module | None) -> dict[str, Tensor] | None:
    return None if loss is None else copy.deepcopy(dict(loss.state_dict()))


def loss_figures(losses: Mapping[str, float], learner: TemporalDifference[Any]) -> dict[str, float]:
    return {f"loss/source/{name}": value for name, value in losses.items()} | learner.figures
