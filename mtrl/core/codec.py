"""How one kind of object is stored: as named fields of tensors, numbers and other such kinds."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any


class Codec:
    """Takes a `live` object to its stored `fields`, each `name` or `name:attribute.path`, and back.

    The constructor, or `build` in its place, is given each attribute's last name as a keyword.
    """

    def __init__(self, live: type, fields: str, build: Callable[..., Any] | None = None) -> None:
        self.live = live
        self.build = build or live
        self.attributes = {each.split(":")[0]: each.split(":")[-1] for each in fields.split()}

    def store(self, item: object) -> dict[str, Any]:
        return {name: attrgetter(path)(item) for name, path in self.attributes.items()}

    def restore(self, stored: Mapping[str, Any]) -> Any:
        arguments = {path.split(".")[-1]: stored[name] for name, path in self.attributes.items()}
        return self.build(**arguments)
