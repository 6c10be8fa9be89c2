"""The kinds that the neural model stores. See docs/runs.md to change one."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from mtrl.core.codec import Codec
from mtrl.models.neural.actor_critic import ActorCritic
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.encoder import LatentEncoder
from mtrl.models.neural.history import HistoryEncoder, HistoryFeatures
from mtrl.models.neural.planner import Controller, ControllerLevel, QTable
from mtrl.models.neural.posterior import VectorPrior
from mtrl.models.neural.q_network import DuelingQ
from mtrl.models.neural.replay import Collected
from mtrl.models.neural.reward_scales import RewardScales
from mtrl.models.neural.rounds import Round
from mtrl.models.neural.world_model import WorldModel

# φ is stored as an object of its own, since it may be the user's.
_REPRESENTATION = "representation."
_NETWORKS = "input_dim action_dim discount config representation observation_shape"


class _ModuleCodec(Codec):
    """Stores a module as its constructor's arguments and its `state_dict`."""

    def store(self, item: object) -> dict[str, Any]:
        assert isinstance(item, nn.Module)
        weights = item.state_dict().items()
        state = {key: each for key, each in weights if not key.startswith(_REPRESENTATION)}
        return super().store(item) | {"state_dict": state}

    def restore(self, stored: Mapping[str, Any]) -> Any:
        module = super().restore(stored)
        state = dict(stored["state_dict"])
        if stored["representation"] is not None:
            state |= stored["representation"].state_dict(prefix=_REPRESENTATION)
        module.load_state_dict(state)
        return module


CODECS: dict[str, Codec] = {
    "ActorCritic": _ModuleCodec(ActorCritic, f"{_NETWORKS} root"),
    "DuelingQ": _ModuleCodec(DuelingQ, _NETWORKS),
    "Collected": Codec(Collected, "rows blind:task_agnostic dropped demonstrated"),
    "Controller": Codec(Controller, "control vector table"),
    "ControllerLevel": Codec(ControllerLevel, "controller steps_left"),
    "HistoryEncoder": Codec(HistoryEncoder, "module"),
    "HistoryFeatures": Codec(HistoryFeatures, "module whole"),
    "LatentEncoder": _ModuleCodec(
        LatentEncoder, "representation observation_shape encoded_dim space num_tasks config"
    ),
    "QTable": Codec(QTable, "states q_values"),
    "RewardScales": Codec(RewardScales, "scales usual"),
    "Round": Codec(
        Round,
        "step steps control collected figures rehearsal order begun_at loss_state demonstrated",
    ),
    "TaskPrior": Codec(
        VectorPrior,
        "vectors nearby:local_covariance noise varies worst:worst_errors coding:projection "
        "descriptors jump_error goals_differ",
    ),
    "TrainedControl": Codec(
        TrainedControl,
        "model prior actor_critic config depth held_out_misfit encoder poor_return "
        "poor_streak reward_scales overlap",
    ),
    "WorldModel": _ModuleCodec(
        WorldModel,
        "representation space:normalizer.space observation_shape:normalizer.observation_shape "
        "feature_dim ranks config encoded_dim",
    ),
}
