"""Read and check a user's tabular tasks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files.names import listing, suggestion
from mtrl.files.npz import Npz

_ARRAYS = ("transitions", "rewards", "terminal", "initial", "observations")
# Wide enough for probabilities that were saved as float32 or rounded to six decimals.
_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Mdp:
    """T tasks over S states and A actions. The arrays keep the types that they were saved with.

    Attributes:
        transitions: `[T, S, A, S]`.
        rewards: `[T, S, A, S]`, perhaps as a broadcast view.
        terminal: `[T, S]`, Boolean.
        initial: `[T, S]`, float64.
        observations: `[S, ...]`, float32, or None for one-hot states.
    """

    transitions: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray
    initial: np.ndarray
    observations: np.ndarray | None


def read_mdp(path: str | Path) -> Mdp:
    """Read a tabular .npz file. Names and shapes are checked before anything is unpacked."""
    archive = Npz(path)
    path = archive.path
    _check_headers(archive)
    arrays = archive.read(archive.headers, working_bytes=2)
    for name, array in arrays.items():
        with np.errstate(over="ignore"):
            finite = np.abs(array.min()) < 3e38 and np.abs(array.max()) < 3e38
            if not finite:
                _refuse(path, name, array, ~(np.abs(array) < 3e38), "a finite number")

    transitions, rewards = arrays["transitions"], arrays["rewards"]
    tasks_and_states = transitions.shape[:2]
    flags = arrays.get("terminal", np.zeros(tasks_and_states))
    _refuse(path, "terminal", flags, (flags != 0) & (flags != 1), "true or false, or 1 or 0")
    terminal = flags.astype(bool)
    _check_distributions(path, "transitions", transitions, may_be_zero=terminal[..., None])
    if "initial" in arrays:
        _check_distributions(path, "initial", arrays["initial"], may_be_zero=np.False_)
    initial = np.broadcast_to(arrays.get("initial", ~terminal), tasks_and_states).astype(np.float64)
    if (stuck := ~(initial * ~terminal).any(1)).any():
        raise InputError(
            f"{path}: task {stuck.argmax()} starts only in terminal states. Check the arrays "
            "'terminal' and 'initial'."
        )
    observations = arrays.get("observations")
    if observations is not None:
        observations = observations.astype(np.float32)
        observations = observations[:, None] if observations.ndim == 1 else observations
    return Mdp(
        transitions,
        np.broadcast_to(rewards if rewards.ndim == 4 else rewards[..., None], transitions.shape),
        terminal,
        initial / initial.sum(1, keepdims=True),
        observations,
    )


def _check_headers(archive: Npz) -> None:
    path, shapes = archive.path, {name: header.shape for name, header in archive.headers.items()}
    for name, header in archive.headers.items():
        if name not in _ARRAYS:
            raise InputError(
                f"{path} has an array {name!r}; the allowed ones are {listing(_ARRAYS)}."
                + suggestion(name.lower(), _ARRAYS)
            )
        if header.dtype.kind in "US":
            raise InputError(f"{path}: the array {name!r} holds text; it must hold numbers.")
    for name in ("transitions", "rewards"):
        if name not in shapes:
            raise InputError(f"{path} has no array {name!r}; it has {listing(list(shapes))}.")

    def misshapen(name: str, allowed: str) -> InputError:
        return InputError(f"{path}: {name} has shape {list(shapes[name])}; it must be {allowed}.")

    full = shapes["transitions"]
    if len(full) != 4 or full[1] != full[3] or 0 in full:
        raise misshapen("transitions", "[T, S, A, S]: task, state, action and next state")
    options: dict[str, dict[str, tuple[int, ...]]] = {
        "rewards": {"[T, S, A]": full[:3], "[T, S, A, S]": full},
        "terminal": {"[T, S]": full[:2]},
        "initial": {"[S]": full[1:2], "[T, S]": full[:2]},
    }
    for name, allowed in options.items():
        if name in shapes and shapes[name] not in allowed.values():
            raise misshapen(name, " or ".join(f"{k} = {list(v)}" for k, v in allowed.items()))
    observed = shapes.get("observations", full[1:2])
    if observed[:1] != full[1:2] or 0 in observed:
        raise misshapen("observations", f"[S, ...] with S = {full[1]}")


def _check_distributions(
    path: Path, name: str, array: np.ndarray, may_be_zero: np.ndarray | np.bool_
) -> None:
    """Refuse a last axis that is no probability distribution."""
    _refuse(path, name, array, array < 0, "a probability, from 0 to 1")
    sums = array.sum(-1, dtype=np.float64)
    wrong = (np.abs(sums - 1) > _TOLERANCE) & ~(may_be_zero & (sums == 0))
    if wrong.any():
        index = np.unravel_index(wrong.argmax(), wrong.shape)
        place = ", ".join([*map(str, index), ":"])
        axes = zip(("task", "state", "action"), index, strict=False)
        words = ", ".join(f"{axis} {number}" for axis, number in axes)
        raise InputError(
            f"{path}: {name}[{place}]{words and f' ({words})'} sums to {sums[index]:.7g}; "
            "probabilities must sum to 1."
        )


def _refuse(path: Path, name: str, array: np.ndarray, wrong: np.ndarray, allowed: str) -> None:
    """Raise for the first entry that is `wrong`, if any is."""
    if wrong.any():
        index = np.unravel_index(wrong.argmax(), wrong.shape)
        value = "NaN" if np.isnan(array[index]) else array[index]
        raise InputError(
            f"{path}: {name}[{', '.join(map(str, index))}] is {value}; it must be {allowed}."
        )
