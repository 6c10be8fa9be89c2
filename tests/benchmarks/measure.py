"""Clocks, and tables of medians that say where they were measured."""

import argparse
import os
import platform
import re
import shlex
import sys
import time
from dataclasses import astuple, dataclass
from datetime import datetime
from importlib import metadata
from pathlib import Path
from statistics import median

import psutil

ROOT = Path(__file__).resolve().parents[2]
_PACKAGES = ("torch", "numpy", "scikit-learn", "stable-baselines3", "mushroom-rl")


@dataclass(frozen=True)
class Time:
    """Seconds on the wall, and of this process's CPU, which other processes disturb less."""

    wall: float = 0.0
    cpu: float = 0.0

    @classmethod
    def now(cls):
        return cls(time.perf_counter(), time.process_time())

    def __add__(self, other):
        return Time(self.wall + other.wall, self.cpu + other.cpu)

    def __sub__(self, other):
        return Time(self.wall - other.wall, self.cpu - other.cpu)

    def __truediv__(self, other):
        return Time(self.wall / other.wall, self.cpu / other.cpu)


def timed(function, *arguments):
    """What the function returns, and the `Time` that it took."""
    start = Time.now()
    result = function(*arguments)
    return result, Time.now() - start


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(values, show=number):
    """The median, followed by the least and the greatest value if they differ."""
    values = sorted(values)
    middle, least, greatest = show(median(values)), show(values[0]), show(values[-1])
    return middle if least == greatest else f"{middle} ({least} to {greatest})"


def wall_and_cpu(times, show=number):
    """The `spread` of each clock."""
    return [spread(clock, show) for clock in zip(*map(astuple, times), strict=True)]


def count(text):
    """A positive whole number on the command line."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} must be at least 1")
    return int(text)


class Report:
    """Markdown that is printed and saved as it comes, so that an interrupted run keeps it."""

    def __init__(self, part):
        self._path = ROOT / "outputs/bench" / f"{datetime.now():%Y-%m-%d-%H-%M-%S-%f}-{part}.md"
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self.write(f'# make bench ARGS="{shlex.join([part, *sys.argv[1:]])}"')
        self.write(_machine())
        self.write("Figures are medians, with the least and the greatest in brackets.")

    def write(self, paragraph):
        print(paragraph, end="\n\n", flush=True)
        with self._path.open("a", encoding="utf-8") as file:
            print(paragraph, end="\n\n", file=file)

    def table(self, header, rows):
        cells = [[str(cell) for cell in row] for row in (header, *rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        self.write("\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells))


def _machine():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in _PACKAGES)
    return (
        f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()} "
        f"{platform.machine()}; OMP_NUM_THREADS={os.environ.get('OMP_NUM_THREADS')}; "
        f"load {psutil.getloadavg()[0]:.1f} at the start.\n"
        f"Python {platform.python_version()}, {versions}."
    )
