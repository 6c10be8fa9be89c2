"""The classes of features that `representation=auto` tries, cheap ones first."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from mtrl.core.protocols import DataSource
from mtrl.core.seeding import stream
from mtrl.core.simulator import Spec
from mtrl.linalg.distinct import fingerprints
from mtrl.linalg.sizes import affordable
from mtrl.representations.building import build_representation
from mtrl.representations.radial import MAX_LANDMARKS
from mtrl.trainer import Trainer, default_fitter

# The name of the best candidate when it is tried again, with directed queries.
DIRECTED = "directed queries"
# How many observations stand for a family's states.
SAMPLE = 4000
# Landmarks cover observations of at most this many numbers.
_FEW_NUMBERS = 8
_SMALL_TABLE = 255
_LANDMARKS, _FINE_LANDMARKS = 64, 256
# Features of pairs are tried on at most this many inputs, over all actions.
_FEW_INPUTS = 256
# A target's posterior holds d² numbers and takes d³ steps, so no table has more features.
_MOST_FEATURES = 8192
# The default of trainer.sweeps, and the most that a patient candidate takes.
_SWEEPS, _MOST_SWEEPS = 3, 16


@dataclass(frozen=True)
class Candidate:
    """The `module` of `representation=option`, with other `arguments` than its defaults.

    Attributes:
        costly: Whether it is tried only where cheaper features fail even on all of a task's data.
        per_action: The features for each action, which fix d. By default the fitter chooses d.
        training: Its values for settings of `Trainer` that the user leaves at None.
        patient: Whether a long horizon gets more sweeps than the default.
    """

    option: str
    module: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    costly: bool = False
    per_action: int | None = None
    training: Mapping[str, Any] = field(default_factory=dict)
    patient: bool = False

    def _settings(self, spec: Spec) -> dict[str, Any]:
        dim = {"dim": self.per_action * spec.num_actions} if self.per_action else {}
        return {**dim, **self.arguments}

    def _filling(self, spec: Spec, settings: Mapping[str, Any]) -> dict[str, Any]:
        found = {key: value for key, value in self.training.items() if settings.get(key) is None}
        if self.patient and settings.get("sweeps", _SWEEPS) == _SWEEPS:
            found["sweeps"] = min(max(spec.horizon // 3, _SWEEPS), _MOST_SWEEPS)
        return found

    def recipe(self, spec: Spec) -> dict[str, Any]:
        target = f"mtrl.representations.{self.module}"
        return {"_target_": target, "dim": "auto", **self._settings(spec)}

    def overrides(self, spec: Spec, **settings: Any) -> str:
        """What pins it on a command line that gives `Trainer` these `settings`."""
        own = [f"representation.{k}={v}".lower() for k, v in self._settings(spec).items()]
        own += [f"trainer.{key}={value}" for key, value in self._filling(spec, settings).items()]
        return " ".join([f"representation={self.option}", *own])

    def trainer(self, spec: Spec, seed: int = 0, **settings: Any) -> Trainer:
        """The `settings` are those of `Trainer`."""
        module = build_representation(self.recipe(spec), spec, seed)
        fitter = default_fitter(module, auto_dim=self.per_action is None)
        return Trainer(module, fitter, seed=seed, **settings | self._filling(spec, settings))


CANDIDATES = {
    "one_hot": Candidate("one_hot", "OneHot"),
    "radial": Candidate("radial", "Radial"),
    "linear": Candidate("linear", "Linear"),
    "joint_linear": Candidate("linear", "Linear", {"blocks": False}),
    "fine_radial": Candidate(
        "radial", "Radial", {"landmarks": _FINE_LANDMARKS, "width": 1.0}, costly=True
    ),
    "mlp": Candidate("mlp", "MLP", costly=True),
    "cnn": Candidate("cnn", "CNN", {"find_channels": True}, costly=True),
    # A wide network can give each part of the state space features of its own, and no trimming
    # afterwards merges those. A bottleneck forces states that behave alike onto the same ones.
    # Its few directions must serve the values, so labels from next observations only start it.
    "narrow_mlp": Candidate("mlp", "MLP", costly=True, per_action=4, training={"next_sweeps": 1}),
    # A sweep sharpens the features only where the last one's values had edges. Along trajectories,
    # which seldom show the far reward, that takes many sweeps. It stands for "mlp" on logs.
    "patient_mlp": Candidate("mlp", "MLP", costly=True, training={"next_sweeps": 1}, patient=True),
}


def candidates_for(spec: Spec, observations: Tensor) -> list[str]:
    """The names of the candidates that could suit typical `observations [S, ...]`."""
    size = observations[0].numel() - sum(place >= 0 for place in spec.flags)
    shape = spec.observation_shape
    # Observations are few if half of the sample shows nearly all of the other half.
    keys = fingerprints(observations)
    count = len(keys.unique())
    # The linear class is as exact on a large table that is one-hot already, and cheaper.
    few = count <= _SMALL_TABLE or 2 * size < count <= MAX_LANDMARKS // 2
    few = few and bool(torch.isin(keys[::2], keys[1::2]).double().mean() > 0.9)
    most = _MOST_FEATURES // spec.num_actions
    suits = {
        "one_hot": few and count <= most,
        "radial": size <= _FEW_NUMBERS and min(count, _LANDMARKS) <= most,
        "linear": True,
        "joint_linear": _FEW_NUMBERS < size <= _FEW_INPUTS / spec.num_actions,
        "fine_radial": size <= _FEW_NUMBERS and not few and most >= _FINE_LANDMARKS,
        "mlp": True,
        "cnn": len(shape) in (2, 3) and sorted(shape)[-2] >= 8,
        "narrow_mlp": True,
    }
    return [name for name in CANDIDATES if suits.get(name)]


def suitable(data: DataSource) -> list[str]:
    """`candidates_for` transitions that are already there."""
    seen = data.pairs(1).observations
    order = torch.randperm(len(seen), generator=stream("candidates")).to(seen.device)
    names = candidates_for(data.spec, seen[order[: affordable(SAMPLE, seen.shape[1:])]])
    return names[names[0] == "one_hot" and len(fingerprints(seen).unique()) > MAX_LANDMARKS :]


def first_candidate(data: DataSource) -> str:
    """The cheapest that suits `data`, for sources on which none can be rehearsed."""
    names = suitable(data)
    return "cnn" if names[0] == "linear" and "cnn" in names else names[0]
