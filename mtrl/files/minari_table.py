"""A local Minari dataset as the table of one task."""

import json
from pathlib import Path

import numpy as np

from mtrl.core.errors import InputError, check_memory
from mtrl.files.layout import Layout
from mtrl.files.limits import readable
from mtrl.files.table import Table
from mtrl.files.typed_tables import frame_table

_METADATA = "data/metadata.json"


def is_minari(path: Path) -> bool:
    return (path / _METADATA).is_file()


def minari_below(folder: Path) -> list[Path]:
    """The datasets in a `folder`, and in the namespaces below it."""
    return [each.parents[1] for each in folder.glob(f"*/**/{_METADATA}")]


def minari_table(path: Path) -> Table:
    """Its observations are encoded, and the table has the `layout` of its spaces."""
    with readable(path, AssertionError, LookupError, ValueError):
        # Without them, Minari would run the code that the folder names, to ask the env.
        if {"observation_space", "action_space"} - {*json.loads((path / _METADATA).read_bytes())}:
            raise InputError(f"{path / _METADATA} lacks the spaces. Save the dataset again.")
        try:
            from minari import MinariDataset

            data = MinariDataset(path / "data")
        except ImportError as error:
            raise InputError(f"{error}. Run: pip install 'mtrl-linear-mdp[minari]'") from None
        layout = Layout.from_space(data.observation_space, data.action_space)
        size = 16 * data.total_steps * np.prod(layout.observation_shape).item()
        check_memory(f"Reading {path}", size, "Use a smaller dataset.")
        episodes = []
        for each in data.iterate_episodes():
            seen, actions = layout.encode(each.observations), np.asarray(each.actions)
            episodes.append(
                {
                    "episode": np.full(len(each), each.id),
                    "obs": seen[:-1],
                    "action": actions.reshape(len(each), -1),
                    "reward": each.rewards,
                    "next_obs": seen[1:],
                    "terminated": each.terminations,
                    "truncated": each.truncations,
                }
            )
        columns = {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}
    return frame_table(columns, path, layout)
