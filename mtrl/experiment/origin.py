"""Keeps the origin that live tasks find in their first episode, for all that follows in a run."""

from dataclasses import replace
from pathlib import Path

from mtrl.access.episodic import LiveTasks
from mtrl.core import ranks
from mtrl.core.errors import InputError
from mtrl.experiment.environment import Environment
from mtrl.files.layout import Layout
from mtrl.runs.checkpoint import MANIFEST, Manifest
from mtrl.runs.folder import read_json, write_json

ORIGIN = MANIFEST.with_name("origin.json")


def keep_origin(env: Environment, folder: Path) -> None:
    """Have the tasks store the origin that they find, or go on with that of their earlier steps."""
    tasks = _first_live(env)
    if tasks is None or tasks.envs.knows_origin:
        return
    if (folder / ORIGIN).exists():
        tasks.use_origin(Layout.from_json(read_json(folder / ORIGIN)["layout"]))
    elif env.meter.calls.total() > env.checked:  # Earlier steps were learned from without one.
        tasks.use_origin(None)

    def store(layout: Layout) -> None:
        if env.sources is None and ranks.size() > 1:
            raise InputError(
                "The observations have a large offset, on which several ranks cannot agree "
                "without source tasks. Use one process."
            )
        write_json(folder / ORIGIN, {"layout": layout.to_json()})
        if (folder / MANIFEST).exists():  # A run without sources writes it before any step.
            replace(Manifest.read(folder), layout=layout).write(folder)

    tasks.envs.on_origin = store


def present_layout(env: Environment) -> Layout:
    """That of `env`, with the origin that its tasks have found so far."""
    tasks = _first_live(env)
    return env.layout if tasks is None else env.layout.centred_like(tasks.layout)


def _first_live(env: Environment) -> LiveTasks | None:
    """The tasks that take the run's first steps, if they are played."""
    side = env.sources or env.targets
    return side.access if side and isinstance(side.access, LiveTasks) else None
