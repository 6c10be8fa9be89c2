"""Writes TensorBoard events."""

import math
import re
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from mtrl.core.recipes import flatten

# The charts of TensorBoard's custom scalars, by their sections. A run shows those that it has.
_LAYOUT: dict[str, dict[str, tuple[str, list[str]]]] = {
    "κ and value gaps": {
        "κ of the sampling distribution, by level": ("Multiline", ["kappa/distribution$"]),
        "κ of the drawn sample, by level": ("Multiline", ["kappa/sample$"]),
        "Rank of Σ, by level (κ is infinite below d)": ("Multiline", ["kappa/rank$"]),
        "κ of the task vector, by steps": ("Multiline", ["kappa/vector_by_queries$"]),
        "Normalised gap, by queries": ("Multiline", ["gap/normalized_by_queries$"]),
        "Value gap, by level": ("Multiline", ["gap/by_level$"]),
    },
    "Learning while acting": {"Return, by episode": ("Multiline", ["return/by_episode$"])},
    "Learning from a log, by its rows": {
        "Estimated value": ("Multiline", ["gap/estimated_value_by_queries$"]),
        "Improvement on the logged rule": ("Multiline", ["gap/improvement_by_queries$"]),
        "Bellman error": ("Multiline", ["loss/bellman_by_queries$"]),
    },
    "Learning the sources, by steps": {
        "Mean return": ("Multiline", ["return/source$"]),
        "Each source's return": ("Multiline", ["return_by_source/"]),
        "The critics' mean value": ("Multiline", ["policy/value$"]),
        "The actor's entropy": ("Multiline", ["policy/entropy$"]),
        "Losses of the world model": ("Multiline", ["loss/source/(moves|reward)$"]),
        "Loss of the critics": ("Multiline", ["loss/source/critic$"]),
    },
    "The sources' final policies, one point for each": {
        "Return": ("Multiline", ["source_value/"]),
        "Success": ("Multiline", ["source_success/"]),
    },
    "Forecast and verdicts": {
        "Forecast of the normalised gap, with its 90% interval": (
            "Margin",
            ["forecast/normalized_gap", "forecast/low", "forecast/high"],
        ),
        "Forecast of a new task's return, with its 90% interval": (
            "Margin",
            ["forecast/value", "forecast/value_low", "forecast/value_high"],
        ),
        "Bound and normalised gap, by queries": (
            "Multiline",
            ["gap/bound_by_queries$", "gap/normalized_by_queries/learned"],
        ),
        "Shares of the verdicts, by queries": ("Multiline", ["verdict/[a-z]+$"]),
    },
}


class Board:
    """A run's TensorBoard log. It starts empty, so a resumed run replays and repeats no step.

    It writes each event at once: `SummaryWriter`'s thread dies on a full disk, and can then hang
    the run. Without a `folder`, as on all ranks but the first, it writes nothing.
    """

    def __init__(self, folder: Path | None) -> None:
        if folder is not None:
            shutil.rmtree(folder, ignore_errors=True)
        self._folder = folder
        self._files = dict[str, BinaryIO]()
        self._tags = set[str]()
        self._write()

    def scalar(self, tag: str, value: float | None, step: int, method: str = "") -> None:
        """Log one point, unless it is unknown or infinite.

        TensorBoard colours curves by their run. So a `method`'s point goes under `tag` into a run
        of its own, where one chart shows all methods, and under `tag/method` for scripts.
        """
        if value is not None and math.isfinite(value):
            self._tags.add(tag)
            self._write(method, summary=summary.scalar(tag, value), step=step)
            if method:
                self._write(summary=summary.scalar(f"{tag}/{method}", value), step=step)

    def by_level(self, tag: str, values: Iterable[float | None], method: str = "") -> None:
        for level, value in enumerate(values, 1):
            self.scalar(tag, value, level, method)

    def histogram(self, tag: str, values: Sequence[float] | None, step: int) -> None:
        if values:
            self._write(summary=summary.histogram(tag, np.array(values), "sturges"), step=step)

    def image(self, tag: str, pixels: np.ndarray) -> None:
        """Log `pixels [height, width, channels]`."""
        self._write(summary=summary.image(tag, pixels, dataformats="HWC"))

    def finish(self, config: Mapping[str, Any], metrics: Mapping[str, float | None]) -> None:
        """Log the hyperparameters beside the final metrics."""
        known = {tag: value for tag, value in metrics.items() if value is not None}
        settings = {k: v if isinstance(v, int | float) else str(v) for k, v in flatten(config)}
        # The first part lists the columns. TensorBoard would take one run's list for a whole sweep.
        for part in summary.hparams(settings, known)[1:]:
            self._write(summary=part)
        for tag, value in known.items():
            self.scalar(tag, value, 0)

    def close(self) -> None:
        """Lay out the charts that have a curve. TensorBoard reads only a run's first layout."""
        layout = {
            section: shown
            for section, charts in _LAYOUT.items()
            if (shown := {title: each for title, each in charts.items() if self._has(each[1][0])})
        }
        self._write(summary=summary.custom_scalars(layout))
        for file in self._files.values():
            file.close()

    def _has(self, pattern: str) -> bool:
        return any(re.match(pattern, tag) for tag in self._tags)

    def _write(self, run: str = "", **content: Any) -> None:
        if self._folder is None:
            return
        if run not in self._files:
            (self._folder / run).mkdir()
            path = self._folder / run / f"events.out.tfevents.{time.time_ns()}"
            self._files[run] = path.open("xb")
            self._write(run, file_version="brain.Event:2")
        event = Event(wall_time=time.time(), **content)
        RecordWriter(self._files[run]).write(event.SerializeToString())
        self._files[run].flush()
