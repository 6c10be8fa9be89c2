"""Format 2's neural model, whose networks were bare tensors and whose settings were fixed."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from mtrl.core.tails import no_tails
from mtrl.models.neural.actor_critic import ActorCritic
from mtrl.models.neural.codecs import CODECS
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.planner import Controller, ControllerLevel
from mtrl.models.neural.world_model import WorldModel
from mtrl.runs.migrations.settings import former_hyperparameters

_CONFIG = NeuralConfig(**former_hyperparameters("neural"))

# The places of the linear layers in an `nn.Sequential`, without and with a LayerNorm.
_PLAIN, _NORMALISED = (0, 2, 4), (0, 3, 5)


def _layers(name: str, network: Mapping[str, Any], member: int | None = None) -> dict[str, Tensor]:
    """The `state_dict` of a Network, or of one `member` of an ensemble, under a `name`.

    Its weights were `[inputs, outputs]` and its biases `[1, outputs]`, after any axis of members.
    """
    state = {}
    places = _NORMALISED if network["normalised"] else _PLAIN
    for place, weight, bias in zip(places, network["weights"], network["biases"], strict=True):
        if member is not None:
            weight, bias = weight[member], bias[member]
        state[f"{name}.{place}.weight"] = weight.T
        state[f"{name}.{place}.bias"] = bias[0]
    return state


def _world_model(old: dict[str, Any]) -> WorldModel:
    units, dynamics, rewards = old["units"], old["move_heads"], old["payoff_heads"]
    state = {
        "dynamics_heads": dynamics,
        "reward_heads": rewards,
        "ignored": torch.zeros(dynamics.shape[2], dtype=torch.bool),
        "normalizer.observation_mean": units["observations"].mean,
        "normalizer.observation_std": units["observations"].deviation,
        "normalizer.tails": no_tails(units["observations"].mean.shape),
        "normalizer.delta_mean": units["changes"].mean,
        "normalizer.delta_std": units["changes"].deviation,
        "normalizer.reward_mean": units["rewards"].mean,
        "normalizer.reward_std": units["rewards"].deviation,
        "normalizer.end_reward": torch.zeros(1),
        "normalizer.limits": units["limits"],
        **_layers("reward_encoder", old["arrivals"]),
    }
    stored = {
        "representation": old["features"],
        "space": units["box"],
        "observation_shape": units["observations"].mean.shape,
        "feature_dim": len(dynamics) - 1,
        "ranks": [dynamics.shape[1] - 1, rewards.shape[1] - 1],
        "config": _CONFIG,
        "encoded_dim": 0,
        "state_dict": state,
    }
    model: WorldModel = CODECS["WorldModel"].restore(stored)
    return model


def _actor_critic(old: dict[str, Any]) -> ActorCritic:
    first, *_, last = old["actor"]["weights"]
    networks = ActorCritic(len(first), last.shape[1] // 2, old["discount"], _CONFIG)
    state = {
        "log_temperature": torch.tensor(old["temperature"]),
        **_layers("actor", old["actor"]),
        **_layers("critics.0", old["critic"], member=0),
        **_layers("critics.1", old["critic"], member=1),
    }
    networks.load_state_dict(state)
    return networks


def _control(old: dict[str, Any]) -> TrainedControl:
    return TrainedControl(old["model"], old["prior"], old["pilot"], _CONFIG, old["depth"])


def _controller_level(old: dict[str, Any]) -> ControllerLevel:
    return ControllerLevel(Controller(old["control"], old["vector"]), old["left"])


MIGRATIONS: dict[tuple[int, str], Callable[[dict[str, Any]], Any]] = {
    (2, "Network"): dict,
    (2, "Units"): dict,
    (2, "Model"): _world_model,
    (2, "Pilot"): _actor_critic,
    (2, "Control"): _control,
    (2, "Controller"): _controller_level,
}
