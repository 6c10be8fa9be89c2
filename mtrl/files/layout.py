"""How a user's records become the vectors that a run works on."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from mtrl.core.box import Box
from mtrl.core.errors import InputError, check_int
from mtrl.files.fields import OBS, Field, encoded_shape, fields_from_space
from mtrl.files.names import label_key, listing, quoted
from mtrl.files.vectorize import encode

# What people write for a value that is missing.
CODES = [sign * (10**digits - 1) for digits in range(2, 11) for sign in (1, -1)]


@dataclass(frozen=True)
class Range:
    """The number at a `place` of an observation is clipped to these ends, less the `origin`.

    One of the `CODES` beyond them stands for a missing value, and becomes the `usual` one.
    """

    place: int
    low: float
    high: float
    origin: float
    usual: float


@dataclass(frozen=True)
class Layout:
    """The parts of an observation, the actions, and what the user calls them.

    Attributes:
        fields: The parts of an observation, which are flattened and joined in this order.
        num_actions: A, or with a `box` the m numbers of one action.
        action_names: The name of each action, or nothing if actions are numbers. With a
            `box`, it is the columns that hold an action, unless they have the default names.
        roles: Pairs such as `("reward", "profit")`, where the user's name is not the default.
        first_action: What an env calls action 0, which is its `action_space.start`.
        box: The bounds of continuous actions.
        action_values: The user's number for each action, if those do not count from 0.
        legal: For each action, the one of `columns` that says whether it is allowed, or "".
        ranges: How far the numbers of an observation are trusted to go.

    Example:
        >>> from gymnasium.spaces import Box, Dict, Discrete
        >>> layout = Layout.from_space(Dict(road=Discrete(2), speed=Box(0, 9)), Discrete(3))
        >>> layout.encode({"speed": [3], "road": 1}).tolist()
        [[0.0, 1.0, 3.0]]
    """

    fields: tuple[Field, ...]
    num_actions: int
    action_names: tuple[str, ...] = ()
    roles: tuple[tuple[str, str], ...] = ()
    first_action: int = 0
    box: Box | None = None
    action_values: tuple[int, ...] = ()
    legal: tuple[str, ...] = ()
    ranges: tuple[Range, ...] = ()

    @classmethod
    def plain(
        cls, observation_shape: Sequence[int], num_actions: int, box: Box | None = None
    ) -> "Layout":
        """The layout of a simulator: arrays of numbers, and numbered actions."""
        return cls((Field(OBS, tuple(map(int, observation_shape))),), int(num_actions), box=box)

    @classmethod
    def from_space(cls, observation_space: Any, action_space: Any) -> "Layout":
        """The layout of a Gymnasium env."""
        from gymnasium import spaces  # Whoever has a space has imported it; readers need not.

        if not isinstance(action_space, spaces.Discrete | spaces.Box):
            raise InputError(
                f"The action space is {action_space}; it must be one Discrete or one bounded Box."
            )
        fields = fields_from_space(observation_space)
        if isinstance(action_space, spaces.Box):
            box = Box.between(action_space.low, action_space.high, action_space.dtype)
            return cls(fields, box.size, box=box)
        return cls(fields, int(action_space.n), first_action=int(action_space.start))

    def reading(self, env: "Layout") -> "Layout":
        """The layout that gives an `env`'s observations to features learned with this one.

        A simulator's arrays say nothing of their parts, so an env of that width keeps its own.
        """
        plain = self.fields == (Field(OBS, self.observation_shape),)
        if plain and env.observation_shape == self.observation_shape:
            return replace(env, ranges=self.ranges)
        named = {field.name.removeprefix(f"{OBS}."): field for field in env.fields}
        for own, placed in zip(self.fields, env.fields, strict=False):
            given = named.get(own.name, placed)
            unknown = {*map(label_key, given.categories)} - {*map(label_key, own.categories)}
            if own.categories and unknown:
                raise InputError(
                    f"The env's {given.name} can be {listing(sorted(unknown))}, which the sources' "
                    f"{quoted(own.name)} never was. Learn from that column as a number instead."
                )
        return replace(self, first_action=env.first_action, box=env.box, action_values=())

    @classmethod
    def from_json(cls, text: str) -> "Layout":
        """Undo `to_json`."""
        try:
            layout = TypeAdapter(cls).validate_json(text, strict=True)
            sizes = [size for field in layout.fields for size in field.shape]
            check_int("The least of its sizes", min(len(layout.fields), layout.num_actions, *sizes))
        except ValueError as error:
            raise InputError(f"The saved layout is damaged: {error}") from error
        return layout

    def to_json(self) -> str:
        """The layout as JSON text."""
        return json.dumps(asdict(self))

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape of one encoded observation."""
        return encoded_shape(self.fields)

    @property
    def columns(self) -> list[str]:
        """The observation columns of a CSV file."""
        return [column for field in self.fields for column in field.columns]

    @property
    def next_columns(self) -> list[str]:
        """The next-observation column of each of `columns`."""
        return [column for field in self.fields for column in field.next_columns]

    @property
    def places(self) -> dict[str, int]:
        """Where in an encoded observation each of the `columns` is that holds no category."""
        found, start = dict[str, int](), 0
        for field in self.fields:
            if not field.categories:
                found |= {name: start + place for place, name in enumerate(field.columns)}
            start += field.width
        return found

    @property
    def flags(self) -> tuple[int, ...]:
        """The places of the `legal` columns, as a `Spec` has them."""
        places = self.places if self.legal else {}
        return tuple(places[name] if name else -1 for name in self.legal)

    @property
    def labels(self) -> Sequence[str | int]:
        """What the user's files call each discrete action."""
        return self.action_names or self.action_values or range(self.num_actions)

    def column(self, role: str) -> str:
        """The user's name for `task`, `action`, `reward` and so on."""
        return dict(self.roles).get(role, role)

    def encode(self, observations: Any) -> np.ndarray:
        """Observations as `[B, *observation_shape]`, float32. A single one gives B = 1.

        Accepted are a mapping (or data frame) from column name or Dict key to one value or to a
        batch; a tuple for a Tuple space; a list of such records; an array with one entry for each
        of `columns` in that order, such as Discrete observations `[B]`; and an array that has
        its categories as one-hot vectors already. The result is `prepared`.
        """
        dtype = np.float64 if self.ranges else np.float32
        return self.prepared(encode(self.fields, observations, dtype))

    def prepared(self, observations: np.ndarray) -> np.ndarray:
        """`observations [B, ...]` in the user's units, as float32 within the `ranges`."""
        if not self.ranges:
            return observations.astype(np.float32, copy=False)
        low, high, origin, usual = self.limits().astype(observations.dtype)
        inside: np.ndarray = observations.clip(low, high)
        rows, places = (inside != observations).nonzero()
        coded = np.isin(observations[rows, places], CODES)
        inside[rows[coded], places[coded]] = usual[places[coded]]
        return np.subtract(inside, origin, out=inside).astype(np.float32, copy=False)  # type: ignore[no-any-return]

    def limits(self) -> np.ndarray:
        """The low end, the high end, the origin and the usual value of every number, `[4, n]`."""
        found = np.array([[-np.inf], [np.inf], [0.0], [0.0]]).repeat(self.observation_shape[0], 1)
        for each in self.ranges:
            found[:, each.place] = each.low, each.high, each.origin, each.usual
        return found

    def encode_records(self, observations: Any) -> Any:
        """`encode`, but a plain array is left as it is, to a caller that insists on a batch."""
        plain = self.fields == (Field(OBS, self.observation_shape),) and not (
            self.roles or self.action_names
        )
        if hasattr(observations, "detach"):  # A tensor has no names or categories to encode.
            return self.encode(observations.detach().cpu()) if self.ranges else observations
        first = observations[0] if isinstance(observations, list) and observations else observations
        untouched = plain and not (self.ranges or hasattr(first, "keys"))
        return observations if untouched else self.encode(observations)

    def encode_one(self, observation: Any) -> np.ndarray:
        """One observation, as an env gives it, as `[*observation_shape]`."""
        lone = np.isscalar(observation) and self.fields[0].shape == (1,)
        batch = self.encode([observation] if lone else observation)
        if len(batch) != 1:
            raise InputError(
                f"The observation is a batch of {len(batch)}; it must be a single one, with the "
                f"shape {list(self.observation_shape)}."
            )
        return batch[0]  # type: ignore[no-any-return]

    def decode(self, observations: np.ndarray) -> list[np.ndarray]:
        """The cells `[B]` of each of `columns`, from encoded observations."""
        flat = observations.reshape(len(observations), math.prod(self.observation_shape))
        parts = np.split(flat, np.cumsum([field.width for field in self.fields])[:-1], axis=1)
        cells: list[np.ndarray] = []
        for field, part in zip(self.fields, parts, strict=True):
            cells += [np.array(field.categories)[part.argmax(1)]] if field.categories else [*part.T]
        return cells

    def env_action(self, action: Any) -> Any:
        """An action from 0, or a flat continuous one, as the env takes it."""
        if self.action_values:
            return (
                np.array(self.action_values)[action]
                if np.ndim(action)
                else self.action_values[action]
            )
        return action + self.first_action if self.box is None else self.box.for_env(action)

    def own_action(self, action: Any) -> Any:
        """Undo `env_action`. A continuous action becomes `[m]` of float64."""
        if self.action_values:
            return np.searchsorted(self.action_values, action)
        if self.box is None:
            return action - self.first_action
        return np.array(action, np.float64).reshape(-1)

    def name_actions(self, actions: np.ndarray) -> np.ndarray:
        """A policy's or a log's `actions [B]` as the user knows them: names if they have names."""
        return np.array(self.action_names)[actions] if self.action_names else actions

    def action_columns(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of a CSV file for a log's `actions [B]`, or for continuous ones `[B, m]`."""
        name = self.column("action")
        if self.box is None:
            return {name: self.name_actions(actions)}
        numbered = (f"{name}_{place}" for place in range(self.num_actions))
        names = self.action_names or ([name] if self.num_actions == 1 else numbered)
        return dict(zip(names, actions.T, strict=True))
