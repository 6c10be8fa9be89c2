"""A repr that fits on a few lines, for values that hold tensors."""

from collections.abc import Sized
from dataclasses import fields
from typing import Any

_LONGEST = 80


def brief(self: Any) -> str:
    """A dataclass's name and fields, with shapes for arrays and sizes for long collections."""
    parts = (f"{each.name}={_summary(getattr(self, each.name))}" for each in fields(self))
    return f"{type(self).__name__}({', '.join(parts)})"


def _summary(value: Any) -> str:
    kind = type(value).__name__
    if getattr(value, "ndim", 0):
        return f"{kind}{list(value.shape)}"
    many = isinstance(value, list | tuple | dict) and len(value) > _LONGEST / 3
    if not many and len(text := repr(value)) <= _LONGEST and "\n" not in text:
        return text
    return f"<{kind} of {len(value)}>" if isinstance(value, Sized) else f"<{kind}>"
