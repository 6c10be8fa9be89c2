"""Objects from plain data: a `_target_` and its arguments. Importing this loads no torch."""

import hashlib
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from mtrl.core.errors import InputError

_BUILT_IN = re.compile(r"mtrl\.(envs|fitters|methods|models|representations|samplers)\.(\w+)")
EPISODIC = "mtrl.envs.Episodic"
# A method's budget is the first of these that its recipe has.
BUDGET_KEYS = ("queries", "samples", "episodes")
# What a target's budget counts. A log has no budget, and is solved as if its rows were queries.
Unit = Literal["queries", "episodes"]


def build(key: str, recipe: Mapping[str, Any], **offered: Any) -> Any:
    """Call the recipe's `_target_` with its other entries, and those of `offered` that it names.

    Entries that have a `_target_` of their own are built first. `key` names it in errors.
    """
    target = locate(key, recipe.get("_target_"))
    parameters = parameters_of(target)
    arguments = {name: value for name, value in offered.items() if name in parameters}
    for name, value in recipe.items():
        nested = isinstance(value, Mapping) and "_target_" in value
        arguments[name] = build(f"{key}.{name}", value, **offered) if nested else value
    del arguments["_target_"]
    for name in arguments:
        if name not in parameters and "**" not in parameters:
            raise InputError(
                f"{key}.{name} is not a setting of {recipe['_target_']}, which takes "
                f"{', '.join(parameters) or 'none'}."
            )
    for name, required in parameters.items():
        if required and name not in arguments:
            raise InputError(f"{recipe['_target_']} needs {name}: give it as +{key}.{name}=VALUE.")
    return target(**arguments)


def locate(key: str, path: object, setting: str = "_target_") -> Callable[..., Any]:
    """The class or function at a dotted path. An error in the user's module stays as it is."""
    if not isinstance(path, str) or not re.fullmatch(r"\w+(\.\w+)+", path):
        example = "MyClass" if setting == "_target_" else setting
        raise InputError(f"{key}.{setting} is {path!r}; it must look like my_file.{example}.")
    module_name, _, name = path.rpartition(".")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"{key}.{setting} is {path!r}, "
            f"but no module {error.name} is installed or in {Path.cwd()}."
        ) from None
    target: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(target):
        kind = inspect.isclass if setting == "_target_" else inspect.isfunction
        known = [n for n, value in vars(module).items() if kind(value)]
        raise InputError(
            f"{key}.{setting} is {path!r}, "
            f"but {module_name} has only {', '.join(known) or 'nothing of that kind'}."
        )
    return target


def parameters_of(target: Callable[..., Any]) -> dict[str, bool]:
    """Whether each keyword argument is required. `**` is among them if any keyword is accepted.

    A class that passes `**kwargs` on to its base class takes that class's arguments too.
    """
    functions = [target]
    if inspect.isclass(target):
        functions = [vars(base)["__init__"] for base in target.__mro__ if "__init__" in vars(base)]
    required: dict[str, bool] = {}
    for depth, function in enumerate(functions):
        if function.__qualname__ in ("object.__init__", "Module.__init__"):
            return required | {"**": False} if depth else required
        parameters = list(inspect.signature(function).parameters.values())
        for each in parameters[1:] if inspect.isclass(target) else parameters:  # Less `self`.
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                required.setdefault(each.name, each.default is each.empty and not depth)
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            return required
    return required | {"**": False}


def foreign_code(config: object) -> Iterator[str]:
    """Whatever building `config` would import or call that is not one of this package's classes."""
    if isinstance(config, list):
        for value in config:
            yield from foreign_code(value)
    elif isinstance(config, Mapping):
        if "_target_" in config and not _is_built_in(str(config["_target_"])):
            yield str(config["_target_"])
        functions = ("make", "controller") if config.get("_target_") == EPISODIC else ()
        for key in (*functions, "describe") if "_target_" in config else ():
            if config.get(key) is not None and not _is_built_in(str(config[key])):
                yield str(config[key])
        # Gymnasium imports the module in an id of the form module:Name.
        if ":" in str(config.get("id", "")):
            yield str(config["id"])
        yield from foreign_code(list(config.values()))


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a nested config, under its dotted key."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def is_below(key: str, sections: Iterable[str]) -> bool:
    """Whether a dotted `key` is one of the `sections`, or lies within one."""
    return any(f"{key}.".startswith(f"{each}.") for each in sections)


def code_digests(config: object) -> dict[str, str]:
    """A fingerprint of the source file of each foreign target that is already imported."""
    digests = {}
    for path in foreign_code(config):
        file = getattr(sys.modules.get(path.rpartition(".")[0]), "__file__", None)
        if file and not path.startswith("torch."):
            digests[path] = file_digest(file)
    return digests


def file_digest(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _is_built_in(path: str) -> bool:
    match = _BUILT_IN.fullmatch(path)
    return match is not None and match[2] in importlib.import_module(f"mtrl.{match[1]}").__all__
