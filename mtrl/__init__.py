"""Multitask representation learning for reinforcement learning.

The names here load on first use, so that the command line answers without importing torch.
"""

import importlib
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mtrl.access.episodic import LiveTasks as LiveTasks
    from mtrl.access.generative import Tasks as Tasks
    from mtrl.agent import Agent as Agent
    from mtrl.core.batches import Transitions as Transitions
    from mtrl.core.box import Box as Box
    from mtrl.core.errors import InputError as InputError
    from mtrl.core.policy import Policy as Policy
    from mtrl.core.simulator import Reference as Reference
    from mtrl.core.simulator import Simulator as Simulator
    from mtrl.core.simulator import Spec as Spec
    from mtrl.core.simulator import States as States
    from mtrl.core.simulator import Step as Step
    from mtrl.envs import check_env as check_env
    from mtrl.evaluation import evaluate as evaluate
    from mtrl.learning.fronts import explore as explore
    from mtrl.learning.fronts import practise as practise
    from mtrl.learning.fronts import rehearse as rehearse
    from mtrl.offline import Advisor as Advisor
    from mtrl.representations.checks import check_representation as check_representation
    from mtrl.runs.checkpoint import load as load
    from mtrl.trainer import Trainer as Trainer
    from mtrl.trainer import transfer as transfer

_HOMES = {
    "Advisor": "offline",
    "Agent": "agent",
    "Box": "core.box",
    "InputError": "core.errors",
    "LiveTasks": "access.episodic",
    "Policy": "core.policy",
    "Reference": "core.simulator",
    "Simulator": "core.simulator",
    "Spec": "core.simulator",
    "States": "core.simulator",
    "Step": "core.simulator",
    "Tasks": "access.generative",
    "Trainer": "trainer",
    "Transitions": "core.batches",
    "check_env": "envs",
    "check_representation": "representations.checks",
    "evaluate": "evaluation",
    "explore": "learning.fronts",
    "load": "runs.checkpoint",
    "practise": "learning.fronts",
    "rehearse": "learning.fronts",
    "transfer": "trainer",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"mtrl.{_HOMES[name]}"), name)
    if name.isidentifier() and not name.startswith("_") and find_spec(f"mtrl.{name}"):
        return importlib.import_module(f"mtrl.{name}")
    raise AttributeError(f"module 'mtrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
