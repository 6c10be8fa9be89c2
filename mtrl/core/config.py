"""The base of a model's hyperparameters. Importing this loads no torch."""

from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from mtrl.core.errors import InputError


class ModelConfig(BaseModel):
    """Frozen, checked hyperparameters. The string below a field explains it to users.

    Each field is the key `model.<field>` of the command line.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(self._explain(error)) from None

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """Copies of a network share their frozen config, so an archive holds it once."""
        return self

    def with_values(self, **values: Any) -> Self:
        """A checked copy with other `values`."""
        return type(self)(**self.model_dump() | values)

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        if not first["loc"]:
            return problem
        name = str(first["loc"][0])
        if first["type"] == "extra_forbidden":
            close = get_close_matches(name, cls.model_fields, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            return f"model.{name} is no setting of this model.{hint}"
        return f"model.{name} is {first['input']!r}; {problem[0].lower()}{problem[1:]}."
