"""The error for a user's mistake, and the checks that raise it. Importing this loads no torch."""

import math
import traceback
from collections.abc import Collection, Sequence
from numbers import Integral, Real

from mtrl.core.memory import memory_limit


class InputError(ValueError):
    """A setting, file or plug-in is wrong. The command line prints it without a traceback."""


class DivergenceError(InputError):
    """Training or backward induction left the finite numbers."""


class RankStoppedError(InputError):
    """Another process of the same run has ended, so this one cannot go on."""


def check_int(name: str, value: object, minimum: int = 1, maximum: int | None = None) -> int:
    """Return `value` if it is a whole number within the bounds."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= minimum and (maximum is None or number <= maximum):
            return number
    allowed = f"at least {minimum}" if maximum is None else f"from {minimum} to {maximum:,}"
    raise InputError(f"{name} is {value!r}; it must be a whole number, {allowed}.")


def check_float(
    name: str, value: object, minimum: float = 0.0, maximum: float = math.inf, *, open: bool = False
) -> float:
    """Return `value` if it is a finite number within the bounds. `open` excludes the minimum."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if (
            math.isfinite(number)
            and minimum <= number <= maximum
            and not (open and number == minimum)
        ):
            return number
    allowed = f"above {minimum:g}" if open else f"at least {minimum:g}"
    if maximum < math.inf:
        allowed += f" and at most {maximum:g}"
    raise InputError(f"{name} is {value!r}; it must be a finite number, {allowed}.")


def check_range(
    name: str, value: object, minimum: float = 0.0, maximum: float = math.inf
) -> tuple[float, float]:
    """Return `value` if it is a pair `[low, high]` within the bounds."""
    if isinstance(value, Sequence) and len(value) == 2:
        low, high = (check_float(f"An end of {name}", end, minimum, maximum) for end in value)
        if low <= high:
            return low, high
    raise InputError(f"{name} is {value!r}; it must be a pair [low, high] with low <= high.")


def check_flag(name: str, value: object) -> bool:
    """Return `value` if it is a Boolean."""
    if not isinstance(value, bool):
        raise InputError(f"{name} is {value!r}; it must be true or false.")
    return value


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}; it must be one of {', '.join(choices)}.")
    return value


def check_memory(what: str, num_bytes: float, advice: str) -> None:
    """Refuse an allocation that exceeds the memory, before it is tried."""
    if num_bytes > (total := memory_limit()):
        raise InputError(
            f"{what} would need {num_bytes / 2**30:,.1f} GiB of memory, and this process may have "
            f"{total / 2**30:.1f} GiB. {advice}"
        )


def cause_of(error: Exception) -> str:
    """What a user's code raised and where, or what was wrong with its answer."""
    if isinstance(error, InputError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"It raised {type(error).__name__}{place}: {error}"
