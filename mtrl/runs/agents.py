"""The folder of a saved agent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mtrl.core.atomic import discard_drafts
from mtrl.core.errors import InputError
from mtrl.core.experience import Experience, begins_with, record_of, steps_of
from mtrl.files.layout import Layout
from mtrl.models.prior import Learner
from mtrl.runs import archive
from mtrl.runs.codecs import CODECS
from mtrl.runs.folder import write_json
from mtrl.runs.migrations.values import upgrade_agent

AGENT = "agent.json"
AGENT_STATE = "agent.safetensors"


@dataclass(frozen=True)
class AgentState:
    """All that an agent needs to go on. `belief` is the `state` of its belief."""

    learner: Learner
    layout: Layout
    seed: int
    steps: Sequence[Experience]
    belief: Mapping[str, Any]


def write_agent(
    folder: Path, state: AgentState, recipes: Mapping[str, Any], overwrite: bool
) -> None:
    if (folder / "run.json").exists():
        raise InputError(f"{folder} holds a run. Save the agent to a folder of its own.")
    path = folder / AGENT_STATE
    if path.exists() and not overwrite:
        saved = _steps(archive.load(path, nn.Identity, only="steps"))
        if not begins_with(state.steps, saved):
            raise InputError(
                f"{folder} holds an agent with {len(saved):,} steps that this one lacks. Go on "
                f"from it with mtrl.load({str(folder)!r}).agent(), save to another folder, or "
                "pass overwrite=True."
            )
    steps = record_of(state.steps) if state.steps else None
    stored = vars(state) | {"steps": steps}
    archive.save(path, stored)
    write_json(folder / AGENT, {**recipes, "spec": CODECS["Spec"].store(state.learner.spec)})
    discard_drafts(folder)


def read_agent(
    folder: Path, module: Callable[[], nn.Module], device: torch.device | str
) -> AgentState:
    stored = upgrade_agent(archive.load(folder / AGENT_STATE, module, device))
    stored["steps"] = _steps(stored["steps"])
    return AgentState(**stored)


def _steps(record: Any) -> list[Experience]:
    return steps_of(record) if record else []
