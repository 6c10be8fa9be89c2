"""The user's `env.columns`: which of their columns plays which role."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mtrl.core.errors import InputError, check_choice
from mtrl.files.names import column_key, quoted

ROLES: tuple[str, ...] = ("task", "episode", "level", "action", "reward", "terminated", "truncated")
ROLES += ("time", "propensity")
_LISTS = ("obs", "next_obs", "categorical", "ignore", "legal", "descriptor")
# What the number of a vector env's copy is called.
ENV_NAMES = ("env_id", "env_index", "env_idx")
# What a role's column may be called without the user's saying so, in order of preference.
ALIASES = {
    "task": ("task_id", "task_name"),
    "episode": ("episode_id", *ENV_NAMES),
    "action": ("actions",),
    "reward": ("rewards",),
    "terminated": ("terminals", "terminations", "done", "dones"),
    "truncated": ("timeouts", "truncations"),
    "time": ("step", "timestep", "timestamp", "datetime", "time", "date"),
}
# What an unused column's name may have in it if it belongs under a key, and what it then says.
HINTS = {
    "legal": ("legal|allowed|available|mask", "which actions were allowed"),
    "propensity": ("propens|prob|pscore", "the logged action's probability"),
    "terminated": ("done|termin|final|ended", "that an episode is over for good"),
    "truncated": ("trunc|timeout|cutoff", "that a record stops"),
    "task": ("task|site|group", "the task"),
    "episode": ("episode|traj|session|^env|worker", "the episode"),
    "time": ("time|step|date|order", "the order of the rows"),
    "obs": ("(?<!pr)obs|state|feature", "something about the state"),
}


@dataclass(frozen=True)
class Columns:
    """The names that the user gave. An empty list means that they gave none.

    `actions` are the columns of a continuous action, which take the place of that role. The
    `legal` columns go with the `legal_actions`, if the user said which action each is about.
    """

    roles: Mapping[str, str]
    obs: tuple[str, ...] = ()
    next_obs: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    legal: tuple[str, ...] = ()
    legal_actions: tuple[str, ...] = ()
    descriptor: tuple[str, ...] = ()

    @classmethod
    def parse(cls, columns: Mapping[str, Any] | None) -> "Columns":
        """Check the plain dict from `env.columns`. A key whose value is None counts as absent."""
        if columns is None:
            columns = {}
        if not isinstance(columns, Mapping):
            raise InputError(
                f"env.columns is {columns!r}; it must map roles to column names, such as "
                "{reward: profit, obs: [speed, load]}."
            )
        for key in columns:
            check_choice("A key of env.columns", key, ROLES + _LISTS)
        listed = isinstance(columns.get("action"), list | tuple)
        actions = _names("action", columns["action"]) if listed else ()
        keys = [key for key in ROLES if columns.get(key) is not None]
        roles = {key: _name(key, columns[key]) for key in keys if not (listed and key == "action")}
        _check_distinct("env.columns", [*roles.values(), *actions])
        told = columns["legal"] if isinstance(columns.get("legal"), Mapping) else {}
        lists = {**columns, **({"legal": [*told.values()]} if told else {})}
        named = {key: _names(key, lists.get(key)) for key in _LISTS}
        return cls(roles, actions=actions, legal_actions=tuple(map(str, told)), **named)

    @property
    def names(self) -> list[str]:
        """Every column that the user named."""
        lists = (self.obs, self.next_obs, self.categorical, self.actions, self.ignore, self.legal)
        return [
            *self.roles.values(),
            *(name for names in lists for name in names),
            *self.descriptor,
        ]

    def is_categorical(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.categorical)


def _name(key: str, value: object) -> str:
    # YAML turns a column called 7 into a number.
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise InputError(f"env.columns.{key} has {value!r}; it must be the name of a column.")
    return str(value)


def _names(key: str, value: object) -> tuple[str, ...]:
    if value is None:
        return ()
    values = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    names = tuple(_name(key, item) for item in values)
    _check_distinct(f"env.columns.{key}", names)
    return names


def _check_distinct(key: str, names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"{key} names the column {quoted(name)} twice; it may appear once.")
        seen.add(name)
