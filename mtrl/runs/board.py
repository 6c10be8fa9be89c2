"""Writes TensorBoard events."""

import math
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter  # type: ignore[attr-defined, unused-ignore]

_LAYOUT = {
    "κ and value gaps": {
        "κ of the sampling distribution, by level": ["Multiline", ["kappa/distribution/.*"]],
        "κ of the drawn sample, by level": ["Multiline", ["kappa/sample/.*"]],
        "Normalised gap, by queries": ["Multiline", ["gap/normalized_by_queries/.*"]],
        "Value gap, by level": ["Multiline", ["gap/by_level/.*"]],
    }
}


class Board:
    """A run's TensorBoard log. It starts empty, so a resumed run replays and repeats no step."""

    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        self._writer = SummaryWriter(str(folder), flush_secs=5)
        self._writer.add_custom_scalars(_LAYOUT)

    def scalar(self, tag: str, value: float | None, step: int) -> None:
        """Log one point, unless it is unknown or infinite."""
        if value is not None and math.isfinite(value):
            self._writer.add_scalar(tag, value, step)

    def by_level(self, tag: str, values: Iterable[float | None]) -> None:
        for level, value in enumerate(values, 1):
            self.scalar(tag, value, level)

    def histogram(self, tag: str, values: Sequence[float] | None, step: int) -> None:
        if values:
            self._writer.add_histogram(tag, np.array(values), step, bins="sturges")

    def image(self, tag: str, pixels: np.ndarray) -> None:
        """Log `pixels [height, width, channels]`."""
        self._writer.add_image(tag, pixels, 0, dataformats="HWC")

    def finish(self, config: Mapping[str, Any], metrics: Mapping[str, float | None]) -> None:
        """Log the hyperparameters beside the final metrics."""
        known = {tag: value for tag, value in metrics.items() if value is not None}
        self._writer.add_hparams(dict(_flatten(config)), known, run_name=".")

    def close(self) -> None:
        self._writer.close()


def _flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield (
                f"{prefix}{key}",
                value if isinstance(value, bool | int | float | str) else str(value),
            )
