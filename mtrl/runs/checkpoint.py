"""A run's checkpoint, and `load`, which opens it."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import gymnasium
import torch
from torch import nn

from mtrl.agent import Agent, layout_for
from mtrl.core.devices import device_of
from mtrl.core.errors import InputError, check_choice, check_flag, check_int
from mtrl.core.multitask import MultitaskPolicy
from mtrl.core.policy import Policy
from mtrl.core.recipes import foreign_code, locate
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.files.layout import Layout
from mtrl.knowledge import Knowledge
from mtrl.representations.building import build_representation
from mtrl.runs import archive, codecs
from mtrl.runs.agents import AGENT
from mtrl.runs.folder import read_json, require_trust, resume_command, write_json

MANIFEST = Path("checkpoint/manifest.json")
KNOWLEDGE = Path("checkpoint/knowledge.safetensors")
PROGRESS = Path("checkpoint/progress.safetensors")
POLICIES = Path("checkpoint/policies.safetensors")

_POSITION = "The task's position"


@dataclass(frozen=True)
class Manifest:
    """What a checkpoint's tensors mean.

    Attributes:
        representation: The recipe of the module.
        layout: How raw records become observations.
        source_ids: The fingerprints of the tasks that the features were trained on.
        source: The `source` entry of the results of the run that trained them.
        model: The recipe of the model, whose class says how its prior is stored.
    """

    spec: Spec
    representation: Mapping[str, Any]
    layout: Layout
    source_ids: Sequence[str] = ()
    source: Mapping[str, Any] | None = None
    model: Mapping[str, Any] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        plain = {"spec": codecs.CODECS["Spec"].store(self.spec), "layout": self.layout.to_json()}
        write_json(folder / MANIFEST, vars(self) | plain)

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        saved = read_json(folder / MANIFEST)
        try:
            return cls(
                spec=codecs.restore(saved["format"], "Spec", saved["spec"]),
                representation=dict(saved["representation"]),
                layout=Layout.from_json(saved["layout"]),
                source_ids=list(saved["source_ids"]),
                source=saved["source"],
                model=dict(saved["model"]),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{folder / MANIFEST} is damaged: {error!r}.") from None


class SavedRun:
    """An opened run folder. See `load`.

    Users may rely on its policies, `agent`, `results`, `knowledge` and the attributes listed here.

    Attributes:
        folder: Where the run is.
        config: The run's resolved config.
        layout: How raw records become observations, and the names of the actions.
    """

    def __init__(
        self, folder: Path, module: nn.Module | None, trust: bool, device: torch.device | str
    ) -> None:
        self.folder = folder
        self._module = module
        self._device = device
        self.record = read_json(folder / "run.json")
        self.config: dict[str, Any] = self.record.get("config", {})
        if self.record.get("status") != "finished" and not (folder / MANIFEST).exists():
            command = resume_command(folder, self.record)
            raise InputError(f"{folder} has no features yet. Finish it with: {command}")
        self.manifest = Manifest.read(folder)
        self.layout = self.manifest.layout
        foreign = foreign_code(self.manifest.representation)
        require_trust(foreign, folder, trust or module is not None)
        _import_model(self.manifest.model, folder, trust)

    def __repr__(self) -> str:
        return f"SavedRun({str(self.folder)!r})"

    @functools.cached_property
    def results(self) -> dict[str, Any]:
        """The content of results.json."""
        return read_json(self.folder / "results.json")

    @functools.cached_property
    def knowledge(self) -> Knowledge:
        """The learned features and prior, which `mtrl.transfer` takes."""
        if self.manifest.source is None:
            raise InputError(f"{self.folder} had no source tasks, so it holds no learned features.")
        knowledge = cast(Knowledge, self._load(KNOWLEDGE))
        if self.layout.has_origin or self.layout.missing:  # New tasks must be read alike.
            return replace(knowledge, layout=self.layout)
        return knowledge

    def policy(self, task: int | str = 0, method: str = "learned") -> Policy:
        """A target's policy at the largest budget. The method "source" gives a source task's.

        `task` is a position among the targets or the sources, from 0, or a task's name.
        """
        if isinstance(task, str) and (names := self.task_names(method)):
            task = names.index(check_choice("task", task, names))
        learned = self.manifest.source is not None
        if method == "learned" and learned and not self._policies.get("learned"):
            if any(row["method"] == "learned" for row in self.results["rows"]):
                raise InputError(
                    f"The learned policies of {self.folder} were not saved, as their module has "
                    "no recipe. Have the method use the run's representation, and run it again."
                )
            method = "zero_shot"  # Without a target, that is all that was learned.
        derived = ["zero_shot", "source"] if learned else []
        check_choice("method", method, list(dict.fromkeys([*self._policies, *derived])))
        spec = self.manifest.spec
        saved = self._policies.get(method, [])
        if method == "zero_shot":  # Only a run with that baseline has stored it.
            # There is one for each target if they were described, and else one for them all.
            place = check_int(_POSITION, task, 0, len(saved) - 1) if len(saved) > 1 else 0
            policy = Policy(spec, saved[place]) if saved else self.knowledge.zero_shot_policy()
        elif method == "source":
            last = self.knowledge.num_sources - 1
            policy = self.knowledge.source_policy(check_int(_POSITION, task, 0, last))
        else:
            policy = Policy(spec, saved[check_int(_POSITION, task, 0, len(saved) - 1)])
        return policy.for_users_of(self.layout)

    def multitask_policy(self) -> MultitaskPolicy:
        """The policies of all sources, as one module that takes the task as an input."""
        tasks = range(self.knowledge.num_sources)
        names = self.task_names("source") or list(map(str, tasks))
        return MultitaskPolicy([self.policy(task, "source") for task in tasks], names)

    def task_names(self, method: str = "learned") -> list[str]:
        """Those of the targets or, for the method "source", of the sources, if they have any."""
        if method == "source":
            return list((self.manifest.source or {}).get("task_names", ()))
        names = (row["task_name"] for row in self.results["rows"] if "task_name" in row)
        return list(dict.fromkeys(names))

    def agent(
        self,
        episodes: int | None = None,
        seed: int = 0,
        env: gymnasium.Env[Any, Any] | None = None,
        descriptor: Any = None,
        controller: Callable[[], Callable[[Any], Any]] | None = None,
    ) -> Agent:
        """An agent for a new task. See `Agent`.

        Give its `env` if that has other spaces than the sources' arrays or columns suggest, such as
        Discrete observations for a simulator's one-hot vectors, or actions that start from 1.
        """
        layout = layout_for(self.manifest.spec, self.layout, env)
        agent = Agent(
            self.knowledge,
            layout,
            episodes=episodes,
            seed=seed,
            descriptor=descriptor,
            controller=controller,
        )
        agent.recipes = {
            "representation": self.manifest.representation,
            "model": self.manifest.model,
        }
        return agent

    def blank_module(self) -> nn.Module:
        """A new copy of the run's module, without the learned weights."""
        if self._module is not None:
            return copy.deepcopy(self._module)
        return build_representation(self.manifest.representation, self.manifest.spec)

    @functools.cached_property
    def _policies(self) -> dict[str, list[list[QFunction]]]:
        return dict(self._load(POLICIES))

    def _load(self, path: Path) -> Any:
        return archive.load(self.folder / path, self.blank_module, self._device)


class SavedAgent:
    """A folder that `Agent.save` wrote. See `load`."""

    def __init__(
        self, folder: Path, module: nn.Module | None, trust: bool, device: torch.device | str
    ) -> None:
        self.folder = folder
        self._module = module
        self._trust = trust
        self._device = device
        saved = read_json(folder / AGENT)
        self._recipes = {key: saved[key] for key in ("representation", "model") if saved.get(key)}
        self._recipe = self._recipes.get("representation")
        _import_model(self._recipes.get("model", {}), folder, trust)

    def agent(
        self,
        episodes: int | None = None,
        seed: int | None = None,
        controller: Callable[[], Callable[[Any], Any]] | None = None,
    ) -> Agent:
        """The agent as it was saved. `episodes` counts those that it has had, too.

        A `controller` is not saved, so give it again.
        """
        agent = Agent.restore(
            self.folder, self._blank_module, episodes, seed, self._device, controller
        )
        agent.recipes = self._recipes
        return agent

    def policy(self) -> Policy:
        return self.agent().policy()

    def _blank_module(self) -> nn.Module:
        """Only an agent whose cells use learned features needs one."""
        if self._module is not None:
            return copy.deepcopy(self._module)
        if self._recipe is None:
            raise InputError(f"The agent in {self.folder} uses a module; pass one as module=.")
        require_trust(foreign_code(self._recipe), self.folder, self._trust)
        saved = read_json(self.folder / AGENT)
        spec = codecs.restore(saved["format"], "Spec", saved["spec"])
        return build_representation(self._recipe, spec)


def load(
    folder: str | Path,
    module: nn.Module | None = None,
    trust: bool = False,
    device: torch.device | str = "cpu",
) -> Any:
    """Open a run as a `SavedRun`, or a saved agent as a `SavedAgent`.

    Nothing outside `mtrl` that the folder names is imported or called unasked.

    Args:
        folder: The run folder.
        module: If the run used your own module, an instance to copy and fill with its weights.
        trust: Import the classes that the folder names: that module's, or your own model's.
        device: Where the policies compute, wherever they were trained.
    """
    folder = Path(folder).expanduser()
    trust = check_flag("trust", trust)
    device = device_of(device)
    if _holds_agent(folder):
        return SavedAgent(folder, module, trust, device)
    return load_run(folder, module, trust, device)


def load_run(
    folder: Path,
    module: nn.Module | None = None,
    trust: bool = False,
    device: torch.device | str = "cpu",
) -> SavedRun:
    """`load`, where only a run will do."""
    if _holds_agent(folder := folder.expanduser()):
        raise InputError(
            f"{folder} holds a saved agent, and no run. Give the run that it came from."
        )
    run = SavedRun(folder, module, check_flag("trust", trust), device)
    # Fail here, and not at some later call, if a file is damaged.
    if run.manifest.source is not None:
        run.knowledge  # noqa: B018
    if run.record.get("status") == "finished":
        run._policies  # noqa: B018
    return run


def _import_model(recipe: Mapping[str, Any], folder: Path, trust: bool) -> None:
    """A user's own model must be imported before the kinds that it stores can be read."""
    require_trust(foreign_code(recipe), folder, trust)
    if "_target_" in recipe:
        locate("model", recipe["_target_"])


def _holds_agent(folder: Path) -> bool:
    return (folder / AGENT).exists() and not (folder / "run.json").exists()
