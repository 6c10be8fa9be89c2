"""Multitask representation learning for reinforcement learning.

The names here load on first use, so that the command line answers without importing torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mtrl.access.generative import Tasks
    from mtrl.core.batches import Transitions
    from mtrl.core.errors import InputError
    from mtrl.core.policy import Policy
    from mtrl.core.simulator import Reference, Simulator, Spec, States, Step
    from mtrl.envs import check_env
    from mtrl.evaluation import evaluate
    from mtrl.representations import check_representation
    from mtrl.runs.checkpoint import load
    from mtrl.trainer import Trainer, transfer

__all__ = [
    "InputError",
    "Policy",
    "Reference",
    "Simulator",
    "Spec",
    "States",
    "Step",
    "Tasks",
    "Trainer",
    "Transitions",
    "check_env",
    "check_representation",
    "evaluate",
    "load",
    "transfer",
]

_HOMES = {
    "InputError": "core.errors",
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
    "check_representation": "representations",
    "evaluate": "evaluation",
    "load": "runs.checkpoint",
    "transfer": "trainer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mtrl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mtrl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
