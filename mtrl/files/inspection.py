"""How a log will be read, with guesses at the columns that nobody has named, and all its faults."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files.cells import Block
from mtrl.files.columns import ALIASES, ENV_NAMES, ROLES, Columns
from mtrl.files.fields import is_default_column
from mtrl.files.log import Log
from mtrl.files.log_reader import read_log
from mtrl.files.names import column_key, listing, suggestion
from mtrl.files.opening import open_table
from mtrl.files.schema import WHOLE_OBSERVATIONS
from mtrl.files.table import Table
from mtrl.files.times import moments
from mtrl.files.values import check_finite

# What the name of a role's column often begins or ends with.
_WORDS = {
    "propensity": "propens|propensityscore|prob|probability|pscore|chance",
    "action": "action|arm|choice|decision|dose|item|itemid|job|move|offer|treatment",
    "reward": "reward|click|gain|outcome|payoff|profit|revenue|score",
    "terminated": "done|ended|final|terminal|terminated",
    "truncated": "cutoff|timeout|truncated",
    "task": "task|campaign|machine|plant|shop|site|store",
    "episode": "episode|icustayid|patient|patientid|run|session|traj|trajectory|week",
    "time": "bloc|date|shift|step|time|timestamp",
}
_LEGAL = re.compile("^(can|may|legal|action.?mask)[ _]", re.IGNORECASE)
_UNIT = re.compile(r"\s*[(\[].*[)\]]$")
_IDENTIFIER = re.compile(r"[ _](id|ID|Id)$|[a-z]I[dD]$")
_NEXT = re.compile("^next|(next|after)$")
# A column of text with more values is an identifier or a remark, and no category.
_CATEGORIES = 100


@dataclass(frozen=True)
class Inspection:
    """What `inspect_log` found.

    Attributes:
        uses: What each of the table's columns is taken for, if anything.
        guessed: The entries of `env.columns` that the user's own lack.
        log: None if there are `problems`.
    """

    table: Table
    uses: Mapping[str, str]
    guessed: Mapping[str, Any]
    problems: list[str]
    log: Log | None


def inspect_log(source: Any, columns: Mapping[str, Any], **options: Any) -> Inspection:
    """The arguments are those of `read_log`."""
    given = Columns.parse(columns)
    keys = {*map(column_key, [*ROLES, *given.names])}
    table = open_table(source, lambda name: column_key(name) in keys or _is_usual(name))
    uses, problems = _named(table, columns, given)
    guessed = {} if table.layout else _guesses(table, uses, given)
    for key, names in guessed.items():
        uses |= dict.fromkeys(names if isinstance(names, list) else [names], key)
    for role in ("action", "reward", "obs"):
        if not {role, "categorical" if role == "obs" else role} & {*uses.values(), *columns}:
            problems.append(f"No column is known to be the {role}. Name it in env.columns.{role}.")
    if not problems:
        try:
            log = read_log(source, columns={**columns, **guessed}, **options)
            return Inspection(table, uses, guessed, [], log)
        except InputError as error:
            problems.append(str(error))
    faults = [*_faults(table, uses)]
    return Inspection(table, uses, guessed, list(dict.fromkeys([*problems, *faults])), None)


def _is_usual(name: str) -> bool:
    return is_default_column(name) or any(_suggests(name, role) for role in _WORDS)


def _suggests(name: str, role: str) -> bool:
    stem = column_key(_UNIT.sub("", name))
    return bool(re.search(f"^({_WORDS[role]})(id|s)?$|({_WORDS[role]})$", stem))


def _named(
    table: Table, columns: Mapping[str, Any], given: Columns
) -> tuple[dict[str, str], list[str]]:
    """The use of each column that the user or a default name gives one, and the names it lacks."""
    uses, problems = {}, []
    for key, names in sorted(columns.items(), key=lambda entry: entry[0] == "categorical"):
        listed = names.values() if isinstance(names, Mapping) else np.atleast_1d(names)
        for name in map(str, listed if names is not None else ()):
            if (column := table.find(name)) is not None:
                uses[column] = key
            elif key != "legal":
                problems.append(
                    f"env.columns.{key} names {listing([name])}, which is no column."
                    + suggestion(name, table.names)
                )
    for role in (role for role in ROLES if role not in columns):
        usual = (table.find(name) for name in (role, *ALIASES.get(role, ())))
        if column := next((each for each in usual if each and each not in uses), None):
            uses[column] = role
    for name in (name for name in table.names if name not in uses):
        stem = re.sub(r"^next[ _]?", "", name, flags=re.IGNORECASE)
        whole = table.holds_arrays and column_key(stem) in WHOLE_OBSERVATIONS
        if column_key(stem) in map(column_key, given.obs) or (
            not given.obs and (whole or is_default_column(stem))
        ):
            uses[name] = "obs" if stem == name else "next_obs"
        elif re.fullmatch(r"action\d+", column_key(name)) and "action" not in columns:
            uses[name] = "action"
        elif name in map(table.find, ENV_NAMES):
            uses[name] = "episode"
        elif name == table.part_column and "task" not in uses.values():
            uses[name] = "task"
    return uses, problems


def _guesses(table: Table, uses: Mapping[str, str], given: Columns) -> dict[str, Any]:
    free = [name for name in table.names if name not in uses and not name.startswith("(column ")]
    guessed: dict[str, Any] = {}
    for role in (role for role in _WORDS if role not in uses.values()):
        fitting = (name for name in free if _suggests(name, role) and _could_be(table, name, role))
        if (column := next(fitting, None)) is not None:
            guessed[role] = column
            free.remove(column)
    kinds = {name: _kind(table, name) for name in free}
    dates = [name for name in free if kinds[name] == "date"]
    if dates and "time" not in (*guessed, *uses.values()):
        guessed["time"] = dates[0]
    free = [name for name in free if name not in dates]
    if not given.legal and (flags := [name for name in free if _LEGAL.search(name)]):
        guessed["legal"], free = flags, [name for name in free if name not in flags]
    if given.obs or "obs" in uses.values():
        return guessed
    later = {
        _NEXT.sub("", column_key(name)): name for name in free if _NEXT.search(column_key(name))
    }
    unseen = (*later.values(), table.part_column)
    observed = [name for name in free if kinds[name] and name not in unseen]
    lists = {"obs": observed, "categorical": [n for n in observed if kinds[n] == "category"]}
    if all(column_key(name) in later for name in observed):
        lists = {"next_obs": [later[column_key(name)] for name in observed]} | lists
    return guessed | {key: names for key, names in lists.items() if names}


def _could_be(table: Table, column: str, role: str) -> bool:
    with suppress(InputError):
        if role in ("reward", "propensity"):
            return _kind(table, column) == "number"
        cells = table.read({}, [column])
        if role == "time":
            moments(cells, column)
        elif role in ("terminated", "truncated"):
            cells.flags(column, np.ones(len(cells), bool))
        return True
    return False


def _kind(table: Table, column: str) -> str | None:
    """A "date", a "number" if most of its cells are, or a "category" if it has few values."""
    if not _IDENTIFIER.search(column):
        with suppress(InputError):
            numbers = table.read({"": Block([column], np.float32)}, []).numbers[""]
            return "number" if np.isfinite(numbers).any() else None
        with suppress(InputError):
            moments(table.read({}, [column]), column)
            return "date"
    with suppress(InputError):
        text = table.read({}, [column]).texts[column]
        numeric = np.mean([bool(re.fullmatch(r"[-+−\d.,e ]+", each)) for each in text.values])
        if numeric > 0.5 and not _IDENTIFIER.search(column):
            return "number"
        return "category" if len(text.values) <= min(_CATEGORIES, len(text.codes) / 2) else None
    return None


def _faults(table: Table, uses: Mapping[str, str]) -> Iterator[str]:
    """The first fault of each column, where `read_log` stops at the first of all."""
    for column, use in uses.items():
        try:
            if use in ("obs", "reward", "propensity", "descriptor"):
                cells = table.read({use: Block([column], np.float64)}, [])
                numbers = cells.numbers[use]
                check_finite(cells, numbers, [column] * numbers.shape[1])
            elif use in ("terminated", "truncated"):
                table.read({}, [column]).flags(column)
            elif use in ("task", "episode", "categorical"):
                table.read({}, [column]).require(column, bool, "a name or a number")
            elif use == "time":
                moments(table.read({}, [column]), column)
        except InputError as error:
            yield str(error)
