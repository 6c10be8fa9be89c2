"""Format 2's neural model, whose networks were bare tensors and whose settings were fixed."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from mtrl.models.neural.actor_critic import ActorCritic
from mtrl.models.neural.codecs import CODECS
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.planner import Controller, ControllerLevel, TrainedControl
from mtrl.models.neural.world_model import WorldModel

# What everything in format 2 was learned with, and acts by. These do not follow the defaults.
FORMAT_2_CONFIG = NeuralConfig(
    dynamics_rank=8,
    reward_rank=16,
    reward_features=48,
    reward_width=128,
    reward_layers=2,
    init_scale=0.1,
    termination_margin=0.05,
    model_lr=0.004,
    vector_lr=0.02,
    model_batch_size=256,
    model_beta1=0.9,
    model_beta2=0.99,
    model_weight_decay=0.02,
    model_warmup=20,
    model_grad_clip=10.0,
    termination_weight=0.1,
    error_smoothing=0.02,
    error_floor=0.0001,
    validation_share=0.05,
    variation_ratio=1.3,
    max_correlated_steps=20.0,
    embedding_scale=2.0,
    broad_weight=0.3,
    broad_inflation=2.0,
    local_noise=2.0,
    max_local_noise=4.0,
    actor_critic_width=128,
    actor_critic_layers=2,
    num_critics=2,
    log_std_min=-5.0,
    log_std_max=1.0,
    lookahead_share=0.2,
    min_lookahead=20.0,
    max_lookahead=200.0,
    sac_lr=0.001,
    sac_batch_size=256,
    sac_warmup=50,
    polyak_tau=0.03,
    actor_delay=2,
    initial_temperature=0.05,
    temperature_lr=0.004,
    min_log_temperature=-10.0,
    target_entropy=-1.0,
    imitation_weight=1.0,
    relabel_share=0.5,
    relabel_jitter=0.5,
    blend_share=0.15,
    imagined_share=0.4,
    imagined_action_noise=0.15,
    on_task_share=0.5,
    min_segments=3,
    guided_share=0.85,
    random_noise_time=0.25,
    actor_noise_time=2.0,
    train_interval=1000,
    train_interval_share=0.02,
    min_rounds=3,
    max_rounds=12,
    offline_rounds=4,
    offline_max_steps=200000,
    model_update_ratio=0.1,
    final_model_factor=2,
    sac_update_ratio=0.12,
    sac_update_ratio_per_dim=0.02,
    max_sac_update_ratio=0.5,
    annealing_share=0.35,
    min_updates=300,
    search_samples=64,
    search_elites=10,
    search_budget=16,
    min_search_iterations=2,
    max_search_iterations=5,
    search_std=1.5,
    search_std_decay=0.7,
    search_knots=4,
    offset_penalty=0.003,
    min_search_depth=4,
    max_search_depth=8,
    max_rollout_error=0.02,
    optimism=6.0,
    ood_ratio=4.0,
    ood_margin=0.01,
    ood_min_steps=10,
    fine_tune_min_steps=50,
    fine_tune_interval=250,
    max_fine_tune_updates=10000,
    fine_tune_noise=0.2,
)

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
        "normalizer.observation_mean": units["observations"].mean,
        "normalizer.observation_std": units["observations"].deviation,
        "normalizer.delta_mean": units["changes"].mean,
        "normalizer.delta_std": units["changes"].deviation,
        "normalizer.reward_mean": units["rewards"].mean,
        "normalizer.reward_std": units["rewards"].deviation,
        "normalizer.limits": units["limits"],
        **_layers("reward_encoder", old["arrivals"]),
    }
    stored = {
        "representation": old["features"],
        "box": units["box"],
        "observation_shape": units["observations"].mean.shape,
        "feature_dim": len(dynamics) - 1,
        "ranks": [dynamics.shape[1] - 1, rewards.shape[1] - 1],
        "config": FORMAT_2_CONFIG,
        "state_dict": state,
    }
    model: WorldModel = CODECS["WorldModel"].restore(stored)
    return model


def _actor_critic(old: dict[str, Any]) -> ActorCritic:
    first, *_, last = old["actor"]["weights"]
    networks = ActorCritic(len(first), last.shape[1] // 2, old["discount"], FORMAT_2_CONFIG)
    state = {
        "log_temperature": torch.tensor(old["temperature"]),
        **_layers("actor", old["actor"]),
        **_layers("critics.0", old["critic"], member=0),
        **_layers("critics.1", old["critic"], member=1),
    }
    networks.load_state_dict(state)
    return networks


def _control(old: dict[str, Any]) -> TrainedControl:
    return TrainedControl(old["model"], old["prior"], old["pilot"], FORMAT_2_CONFIG, old["depth"])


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
