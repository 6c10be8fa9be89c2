"""The name, kind and bounds of each config key. Its default and its meaning are in `conf/`.

The bounds of a constructor's argument are in that constructor, where Python callers meet them too.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from mtrl.core.errors import InputError

_Count = Annotated[int, Field(ge=1)]
_MAX_TASKS = 100_000
_KINDS = {"integer": "a whole number", "number": "a number", "boolean": "true or false"}


class _Section(BaseModel, strict=True, extra="forbid", defer_build=True):
    """Has exactly these keys. One that ignores extra keys leaves them to its `_target_`."""


class Source(_Section):
    tasks: Annotated[int, Field(ge=0, le=_MAX_TASKS)] | None
    samples: _Count
    sampler: dict[Any, Any]
    repeats: int | Literal["paper"]
    reuse: bool
    aggregate: bool
    memory: float
    logs: Any
    columns: dict[Any, Any]
    episode_end: str | None


class Target(_Section):
    tasks: int = Field(ge=0, le=_MAX_TASKS)
    limit: _Count | None
    logs: Any
    journal: bool


class Trainer(_Section):
    shared: bool
    sweeps: int
    next_targets: int
    next_sweeps: int | None
    ridge: float | Literal["auto"]
    clip: bool
    caution: float


class Rehearsal(_Section):
    tasks: Annotated[int, Field(ge=0)] | Literal["auto"]
    episodes: Annotated[int, Field(ge=4, le=100_000)] | Literal["auto"]


class Evaluation(_Section):
    episodes: int = Field(ge=0)
    source_tasks: int = Field(ge=0)
    alone: bool
    info: list[str]


class Study(_Section):
    seeds: int = Field(ge=1, le=10_000)
    workers: Annotated[_Count | None, BeforeValidator(lambda value: value or None)]  # 0 is null.
    figure: Any  # A name in `FIGURES`, which needs torch.
    gap: float
    variants: dict[Any, Any]


class LoggedEnv(_Section):
    source: Any  # A path may be any value: Hydra reads a file called 2024 as a number.
    target: Any
    horizon: _Count | None
    discount: float | None
    columns: dict[Any, Any]
    num_actions: Any  # `read_log` checks this, the next, and the keys of columns.
    episode_end: Any
    missing: Any
    action_bounds: Any
    target_tasks: Any
    unconfounded: bool
    level_dependent: Annotated[bool, BeforeValidator(lambda value: value or False)]


class SimulatedEnv(_Section, extra="ignore"):
    horizon: _Count | None = None


class Model(_Section, extra="ignore"):
    name: str


class Representation(_Section, extra="ignore"):
    dim: _Count | Literal["auto"]


class Fitter(_Section, extra="ignore"):
    optimizer: dict[Any, Any] = {}


class Config(_Section):
    model: Model
    representation: Representation
    fitter: Fitter
    source: Source
    trainer: Trainer
    env: SimulatedEnv
    sampler: dict[Any, Any]
    transfer: dict[Any, Any]
    target: Target
    rehearsal: Rehearsal
    evaluation: Evaluation
    seed: int = Field(ge=0, le=2**63 - 1)
    device: Any  # Only torch knows which devices there are.
    baselines: list[Literal["scratch", "oracle", "zero_shot", "lsvi_ucb", "random", "controller"]]
    label: Any
    dry_run: bool
    pretrained: Any
    extend: Any
    resume: Any
    trust: bool
    allow_edits: bool
    study: Study | None


class LoggedConfig(Config):
    env: LoggedEnv  # type: ignore[assignment]


def check_config(config: dict[str, Any], access: str) -> None:
    """Refuse unknown keys, missing keys, and values of the wrong kind or out of bounds."""
    model = LoggedConfig if access == "log" else Config
    try:
        model.model_validate(config)
    except ValidationError as error:
        raise _explained(error, model.model_json_schema(), config) from None


def _explained(error: ValidationError, schema: dict[str, Any], value: Any) -> InputError:
    """The first mistake in `value`, by its key, its value and what the JSON `schema` allows."""
    sections, key = schema["$defs"], ""
    for name in error.errors()[0]["loc"]:
        if not (keys := schema.get("properties")):
            break
        key = f"{key}.{name}".lstrip(".")
        if name not in keys or name not in value:
            problem = "cannot be removed" if name in keys else "is not a setting"
            closed = "additionalProperties" in schema
            listing = f"; the keys here are {', '.join(keys)}" if closed else ""
            return InputError(f"{key} {problem}{listing}.")
        schema, value = keys[name], value[name]
        if reference := schema.get("anyOf", [schema])[0].get("$ref"):
            schema = sections[reference.removeprefix("#/$defs/")]
    if schema.get("type") == "object":
        example = f"{key}.{next(iter(schema.get('properties', ['KEY'])))}=VALUE"
        return InputError(f"{key} is {value!r}; set one of its keys, as in {example}.")
    return InputError(f"{key} is {value!r}; it must be {_allowed(schema)}.")


def _allowed(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", or ".join(map(_allowed, schema["anyOf"]))
    if "items" in schema:
        return f"a list, such as [A,B] or [], out of {', '.join(schema['items']['enum'])}"
    kind: str = schema.get("const") or _KINDS.get(schema["type"], schema["type"])
    if "maximum" in schema:
        return f"{kind}, from {schema['minimum']} to {schema['maximum']:,}"
    return f"{kind}, at least {schema['minimum']}" if "minimum" in schema else kind
