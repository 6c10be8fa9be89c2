"""How a user's records become the vectors that a run works on."""

import itertools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from dataclasses import field as dataclass_field
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from mtrl.core.box import Box
from mtrl.core.errors import InputError, check_int
from mtrl.core.ranges import Preparation, Range, centring
from mtrl.files import spaces
from mtrl.files.fields import MASK, OBS, OTHER, Field, encoded_shape
from mtrl.files.masks import joined_masks, lacks_flags, with_all_legal, without_mask_entry
from mtrl.files.names import label_key, listing, quoted
from mtrl.files.vectorize import as_array, encode, encode_one


@dataclass(frozen=True)
class Layout:
    """The parts of an observation, the actions, and what the user calls them.

    Attributes:
        fields: The parts of an observation, which are flattened and joined in this order.
        num_actions: A, or with a `box` the m numbers of one action.
        action_names: The name of each action, or nothing if actions are numbers. With a
            `box`, it is the columns that hold an action, unless they have the default names.
        roles: Pairs such as `("reward", "profit")`, where the user's name is not the default.
        first_action: An env's `action_space.start`. `action_values` then count from it.
        box: The bounds of continuous actions.
        action_values: The user's number for each action, if those do not count from 0.
        legal: For each action, the one of `columns` that says whether it is allowed, or "".
        ranges: The origin and the usual value of an observation's numbers.
        missing: The codes that stand for a missing value. None if the user has not said.
        action_grid: The first value and the count of each part of a MultiDiscrete action. The
            actions from 0 are then its `combinations`, which the env takes as `action_dtype`.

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
    missing: tuple[float, ...] | None = dataclass_field(default=None, compare=False)
    action_grid: tuple[tuple[int, int], ...] = ()
    action_dtype: str = "int64"

    def __post_init__(self) -> None:
        if self.first_action and not self.action_values:
            values = range(self.first_action, self.first_action + self.num_actions)
            object.__setattr__(self, "action_values", tuple(values))

    @classmethod
    def plain(
        cls, observation_shape: Sequence[int], num_actions: int, box: Box | None = None
    ) -> "Layout":
        """The layout of a simulator: arrays of numbers, and numbered actions."""
        return cls((Field(OBS, tuple(map(int, observation_shape))),), int(num_actions), box=box)

    @classmethod
    def from_space(
        cls,
        observation_space: Any,
        action_space: Any,
        action_bounds: Any = None,
        like: "Layout | None" = None,
    ) -> "Layout":
        """The layout of a Gymnasium env.

        Text is `left_out`, and a Dict's `action_mask` holds the `legal` flags. A Box of actions is
        narrowed to `action_bounds = (low, high)`, which an unbounded one needs. To be `like` a
        layout of one array, the parts are in the order that `FlattenObservation` gives them.
        """
        box = spaces.action_box(action_space, action_bounds)
        fields = spaces.fields_from_space(observation_space, bool(like and like._is_one_array))
        if box is not None:
            return cls(fields, box.size, box=box)
        if grid := spaces.action_grid(action_space):
            count = math.prod(size for _, size in grid)
            return cls(fields, count, action_grid=grid, action_dtype=action_space.dtype.name)
        count = int(action_space.n)
        mask = next((field for field in fields if field.name == f"{OBS}.{MASK}"), None)
        if mask is not None and mask.shape != (count,):
            raise InputError(
                f"The space of {mask.name} has shape {list(mask.shape)}; it must have shape "
                f"[{count}], with one flag for each action."
            )
        legal = tuple(mask.columns) if mask else ()
        return cls(fields, count, first_action=int(action_space.start), legal=legal)

    @staticmethod
    def left_out(space: Any) -> list[str]:
        """The text parts of an observation space, such as `obs.mission`, which are not encoded."""
        return spaces.text_parts(space)

    @staticmethod
    def bounds_check(space: Any) -> Callable[[Any], str | None]:
        """A function that names an observation's first number outside `space`, in a sentence."""
        return spaces.bounds_check(space)

    def reading(self, env: "Layout") -> "Layout":
        """The layout that gives an `env`'s observations to features learned with this one.

        A simulator's arrays say nothing of their parts, so an env of that width keeps its own.
        The env need not have the `legal` columns, since its masks fill them.
        """
        if self._is_one_array and env.observation_shape == self.observation_shape:
            columns = {place: name for name, place in env.places.items()} if self.legal else {}
            legal = tuple(columns.get(place, "") for place in self.flags)
            return replace(env, ranges=self.ranges, missing=self.missing, legal=legal or env.legal)
        by_name = {field.name.removeprefix(f"{OBS}."): field for field in env.fields}
        for learned, by_place in zip(self._state_fields, env._state_fields, strict=False):
            given = by_name.get(learned.name, by_place)
            unknown = {*map(label_key, given.categories)} - learned.category_places.keys()
            if learned.categories and unknown:
                raise InputError(
                    f"The env's {given.name} can be {listing(sorted(unknown))}, which the sources' "
                    f"{quoted(learned.name)} never was. Learn from that column as a number instead."
                )
        return replace(
            self,
            first_action=env.first_action,
            box=env.box,
            action_values=(),
            action_grid=env.action_grid,
            action_dtype=env.action_dtype,
        )

    @classmethod
    def from_json(cls, text: str) -> "Layout":
        """Undo `to_json`."""
        try:
            layout = TypeAdapter(cls).validate_json(text, strict=True)
            sizes = [size for field in layout.fields for size in field.shape]
            check_int("The least of its sizes", min(len(layout.fields), layout.num_actions, *sizes))
        except ValueError as error:
            raise InputError(f"The saved layout is damaged: {error}") from error
        # A stored layout may spell an env's numbers as names.
        if layout.first_action and layout.action_names == tuple(map(str, layout.action_values)):
            return replace(layout, action_names=())
        return layout

    def to_json(self) -> str:
        """The layout as JSON text."""
        return json.dumps(asdict(self))

    @cached_property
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
        places: dict[str, int] = {}
        start = 0
        for field in self.fields:
            if not field.categories:
                places |= {name: start + place for place, name in enumerate(field.columns)}
            start += field.width
        return places

    @cached_property
    def flags(self) -> tuple[int, ...]:
        """The places of the `legal` columns, as a `Spec` has them."""
        places = self.places if self.legal else {}
        return tuple(places[name] if name else -1 for name in self.legal)

    @property
    def _is_one_array(self) -> bool:
        return self.fields == (Field(OBS, self.observation_shape),)

    @cached_property
    def _flag_fields(self) -> list[Field]:
        return [f for f in self.fields if self.legal and set(f.columns) <= set(self.legal)]

    @cached_property
    def _state_fields(self) -> list[Field]:
        return [field for field in self.fields if field not in self._flag_fields]

    @property
    def labels(self) -> Sequence[str | int]:
        """What the user's files call each discrete action."""
        return self.action_names or self.action_values or range(self.num_actions)

    def column(self, role: str) -> str:
        """The user's name for `task`, `action`, `reward` and so on."""
        return dict(self.roles).get(role, role)

    def encode(self, observations: Any, masks: Any = None) -> np.ndarray:
        """Observations as a new array `[B, *observation_shape]`, float32. A single one gives B = 1.

        Accepted are a mapping (or data frame) from column name or Dict key to one value or to a
        batch; a tuple for a Tuple space; a list of such records; an array with one entry for each
        of `columns` in that order, such as Discrete observations `[B]`; and an array that has
        its categories as one-hot vectors already. The result is `prepared`. `masks [B, A]` act as
        in `encode_one`, but without them a mapping must have its `legal` columns.
        """
        return self.prepared(self._encode(observations, masks, False, bool(self.ranges)))

    def encode_records(self, observations: Any, masks: Any = None) -> Any:
        """`encode`, but an array that needs none is left to a caller that insists on a batch."""
        if self.ranges or (self.legal and masks is not None):
            return self.encode(observations, masks)
        if hasattr(observations, "detach"):  # A tensor stays on its device if it can.
            is_encoded = observations.shape[1:] == self.observation_shape
            has_lone_category = any(len(field.categories) == 1 for field in self.fields)
            is_ready = self._is_one_array or (is_encoded and not has_lone_category)
        else:
            is_list = isinstance(observations, list) and len(observations) > 0
            has_names = hasattr(observations[0] if is_list else observations, "keys")
            is_ready = self._is_one_array and not (self.roles or self.action_names or has_names)
        return observations if is_ready else self.encode(observations, masks)

    def encode_one(self, observation: Any, mask: Any = None) -> np.ndarray:
        """One observation, as an env gives it, as a new array `[*observation_shape]`.

        A `mask [A]` clears the `legal` flags of the actions that it forbids. Flags that the
        observation lacks are set otherwise. Numbers may lie outside their space's bounds.
        """
        batch = self.prepared(self._encode(observation, mask, True, bool(self.ranges)))
        encoded: np.ndarray = batch[0]
        return encoded

    def encode_exactly(self, observation: Any, mask: Any = None) -> np.ndarray:
        """`encode_one` in float64 and the user's units, as a batch `[1, ...]` to be `prepared`."""
        return self._encode(observation, mask, single=True, exact=True)

    def _encode(self, observations: Any, masks: Any, single: bool, exact: bool) -> np.ndarray:
        vectorize = encode_one if single else encode
        dtype = np.float64 if exact else np.float32
        if not self.legal:
            return vectorize(self.fields, observations, dtype)
        states = self._state_fields
        flags = self._flag_fields
        if states and flags and lacks_flags(states, flags, observations, masks, single):
            given = vectorize(states, without_mask_entry(states, observations), dtype)
            encoded = with_all_legal(self.fields, states, given)
        else:
            encoded = vectorize(self.fields, observations, dtype)
        allowed = joined_masks(observations, masks, (len(encoded), self.num_actions))
        if allowed is not None:
            places = np.array(self.flags)
            encoded[:, places[places >= 0]] *= allowed[:, places >= 0]
        return encoded

    def mask_of(self, observation: Any, info_mask: Any = None) -> np.ndarray | None:
        """The actions `[A]` that an observation's flags and `info["action_mask"]` both allow.

        None stands for all. Continuous actions have no mask.
        """
        if self.box is not None:
            return None
        allowed = joined_masks(observation, info_mask, (self.num_actions,))
        if not self.legal:
            return allowed
        places = np.array(self.flags)
        flagged: np.ndarray = (self.encode_one(observation)[places] > 0.5) | (places < 0)
        return flagged if allowed is None else flagged & allowed

    def prepared(self, observations: np.ndarray) -> np.ndarray:
        """`observations [B, ...]` with `missing` ones filled in, less the origin, as float32."""
        if not self.ranges:
            return observations.astype(np.float32, copy=False)
        return self.preparation.of_array(observations)

    @cached_property
    def preparation(self) -> Preparation:
        return Preparation(self.ranges, self.missing or (), math.prod(self.observation_shape))

    def limits(self) -> np.ndarray:
        """The low end, the high end, the origin and the usual value of every number, `[4, n]`."""
        return self.preparation.table[:4].copy()

    @property
    def has_origin(self) -> bool:
        """Whether some number is so far from 0 that it must come as float64."""
        return any(each.origin for each in self.ranges)

    def centred_on(self, observations: np.ndarray) -> "Layout":
        """With the origin that a few `observations [B, ...]` call for."""
        return replace(self, ranges=centring(observations))

    def centred_like(self, other: "Layout | None") -> "Layout":
        """With the origins, the usual values and the codes of the `other`, but no limits."""
        known = other.ranges if other else ()
        ranges = (Range(each.place, origin=each.origin, usual=each.usual) for each in known)
        return replace(self, ranges=tuple(ranges), missing=other.missing if other else None)

    def decode(self, observations: np.ndarray) -> list[np.ndarray]:
        """The cells `[B]` of each of `columns`, from encoded observations."""
        flat = observations.reshape(len(observations), math.prod(self.observation_shape))
        parts = np.split(flat, np.cumsum([field.width for field in self.fields])[:-1], axis=1)
        cells: list[np.ndarray] = []
        for field, part in zip(self.fields, parts, strict=True):
            places = np.where(part.any(1), part.argmax(1), -1)
            cells += (
                [np.array([*field.categories, OTHER])[places]] if field.categories else [*part.T]
            )
        return cells

    @cached_property
    def combinations(self) -> np.ndarray:
        """The parts `[A, m]` of each action of the `action_grid`. The last changes fastest."""
        ranges = (range(first, first + count) for first, count in self.action_grid)
        return np.array([*itertools.product(*ranges)])

    def env_action(self, action: Any) -> Any:
        """An action from 0, or a flat continuous one, as the env takes it."""
        if self.box is not None:
            return self.box.for_env(action)
        if np.ndim(action):
            return np.array(self.action_values)[action] if self.action_values else action
        if self.action_grid:
            return self.combinations[action].astype(self.action_dtype)
        # Python's int is in a Discrete space of any dtype.
        return self.action_values[action] if self.action_values else int(action)

    def own_action(self, action: Any) -> Any:
        """Undo `env_action`. A continuous action becomes `[m]` of float64."""
        if self.box is not None:
            return np.array(action, np.float64).reshape(-1)
        if self.action_grid:
            return int((self.combinations == action).all(1).argmax())
        if not self.action_values:
            return action
        indices = np.searchsorted(self.action_values, action)
        return indices if np.ndim(action) else int(indices)

    def checked_action(self, action: Any) -> Any:
        """`own_action` of one action from a user, which is refused unless the env has it."""
        given = as_array(action, "An action")
        if self.box is not None:
            return self.box.checked(given.tolist(), 1)[0].numpy()
        if self.action_grid:
            if given.tolist() not in self.combinations.tolist():
                first, last = self.combinations[[0, -1]].tolist()
                raise InputError(
                    f"The action is {action!r:.80}; it must be whole numbers, {first} to {last}."
                )
            return self.own_action(given)
        values = self.action_values or range(self.num_actions)
        if given.shape in ((), (1,)) and given.dtype.kind in "biu" and given.item() in values:
            return values.index(given.item())
        has_gaps = values[-1] - values[0] >= len(values)
        wanted = f"one of {values!r:.200}" if has_gaps else f"from {values[0]} to {values[-1]}"
        raise InputError(f"The action is {action!r:.80}; it must be a whole number, {wanted}.")

    def name_actions(self, actions: np.ndarray) -> np.ndarray:
        """A policy's or a log's `actions [B]` as the user knows them: names if they have names."""
        if not self.action_names or self.box is not None:
            return actions
        names: np.ndarray = np.array(self.action_names)[self.own_action(actions)]
        return names

    def action_columns(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of a CSV file for a log's `actions [B]`, or for continuous ones `[B, m]`."""
        name = self.column("action")
        if actions.ndim == 1:
            return {name: self.name_actions(actions)}
        numbered = (f"{name}_{place}" for place in range(actions.shape[1]))
        names = self.action_names or ([name] if actions.shape[1] == 1 else numbered)
        return dict(zip(names, actions.T, strict=True))
