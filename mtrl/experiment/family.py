"""The family of tasks that a config names, and which of them are its sources and its targets."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from mtrl.access.descriptors import located_describer
from mtrl.core.errors import InputError
from mtrl.core.recipes import build, locate, parameters_of
from mtrl.core.simulator import Simulator
from mtrl.envs import Episodic


def build_simulator(config: Mapping[str, Any], device: torch.device) -> Simulator:
    """The simulator of a config. Its horizon and discount are the config's."""
    recipe = dict(config["env"])
    named = parameters_of(locate("env", recipe["_target_"]))
    if "describe" not in named or recipe.get("describe") is None:
        recipe.pop("describe", None)
    common = {name: recipe.pop(name) for name in ("horizon", "discount") if name in recipe}
    simulator = build("env", recipe, **common, **_offered(config), device=device)
    if not isinstance(simulator, Simulator):
        raise InputError(
            f"env._target_ gave a {type(simulator).__name__}; it must subclass mtrl.Simulator or "
            "mtrl.envs.StepwiseSimulator."
        )
    if hasattr(simulator, "spec"):
        simulator.spec = replace(
            simulator.spec, **{k: v for k, v in common.items() if k not in named}
        )
    return simulator


def describer_of(config: Mapping[str, Any]) -> Callable[[int], Any] | None:
    """The function that `env.describe` names, unless that is an argument of the simulator."""
    env = config["env"]
    if "describe" in parameters_of(locate("env", env["_target_"])):
        return None
    return located_describer(env.get("describe"), config["seed"])


def build_family(config: Mapping[str, Any]) -> Episodic:
    """The live envs of a config."""
    family: Episodic = build("env", config["env"], **_offered(config))
    return family


def _offered(config: Mapping[str, Any]) -> dict[str, Any]:
    """What a family is told of the run, if its constructor asks."""
    count = config["source"]["tasks"]
    sources = {} if count is None else {"num_sources": count}
    return {"seed": config["seed"], "num_targets": config["target"]["tasks"], **sources}


def split_tasks(
    config: Mapping[str, Any], simulator: Simulator | Episodic, learning: bool = True
) -> tuple[range, range]:
    """The sources, which are the first tasks, and the targets, which are the last."""
    wanted, count = config["source"]["tasks"] if learning else 0, config["target"]["tasks"]
    spare = simulator.num_tasks - count
    sources = max(spare, 1) if wanted is None else wanted
    if sources > spare:
        raise InputError(
            f"source.tasks is {sources} and target.tasks is {count}, but the env has only "
            f"{simulator.num_tasks} tasks in all."
        )
    return range(sources), range(spare, simulator.num_tasks)
