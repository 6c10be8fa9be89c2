"""How the episodes of a log end: for good, or because the record stops."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files.cells import Cells
from mtrl.files.episodes import Episodes
from mtrl.files.log import LeftOut, Log
from mtrl.files.names import column_key, quoted
from mtrl.files.schema import Schema

FLAGS = ("terminated", "truncated")
_ASK_FOR_END = (
    "Set env.episode_end to terminal if nothing follows an episode's last row, or to cutoff if "
    "only the record stops there."
)


def check_known(
    schema: Schema, roles: Mapping[str, str], derive: bool, episode_end: str | None
) -> None:
    """Refuse from the header alone a file whose episodes or their ends would need guessing."""
    flags = {"terminated", "truncated"} & set(roles)
    if "terminated" not in roles:
        check_divided(schema, None, roles, derive)
    if "terminated" in roles or (derive and flags):
        return
    if episode_end is None:
        raise schema.missing("terminated", f"Name it in env.columns.terminated. Or: {_ASK_FOR_END}")
    if episode_end == "terminal" and "episode" not in roles:
        raise schema.missing("episode", "env.episode_end=terminal needs it to find the last rows.")


def check_divided(
    schema: Schema, cells: Cells | None, roles: Mapping[str, str], derive: bool
) -> None:
    """Refuse to `derive` next observations where one episode might run into the next."""
    marked = {"terminated", "truncated"} <= {*roles} or _done(schema, roles)
    single = cells is not None and "terminated" in roles and flags_of(cells, roles)[0].all()
    if derive and not (marked or single or {"episode", "time"} & {*roles}):
        raise schema.missing(
            "episode",
            "It has no next observations (next_obs_0, …) either, and they can be derived only "
            "within episodes. Set env.columns.episode, env.columns.time or env.columns.next_obs."
            + " If each row is a decision of its own, set env.episode_end=terminal."
            * (not {*FLAGS} & {*roles}),
        )


def flags_of(cells: Cells, roles: Mapping[str, str]) -> tuple[np.ndarray, np.ndarray]:
    """The file's own `terminated` and `truncated`, `[M]`. A row without a reward needs none."""
    unpaid = np.isnan(cells.numbers["reward"][:, 0])
    terminated, truncated = (
        cells.flags(roles[role], unpaid) if role in roles else np.zeros(len(cells), bool)
        for role in FLAGS
    )
    return terminated, truncated


def settled(
    schema: Schema,
    cells: Cells,
    roles: Mapping[str, str],
    episodes: Episodes,
    marks_ends: bool,
    episode_end: str | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The flags `[M]`. With `marks_ends`, one is set in the last row of every episode."""
    (terminated, truncated), done = flags_of(cells, roles), _done(schema, roles)
    if done:
        # Such a column is often set at a time limit too, which shows as many longest episodes.
        lengths = np.bincount(episodes.numbers)[episodes.numbers]
        longest = episodes.last & (lengths == lengths.max()) & (lengths > 1)
        if "truncated" not in roles and longest.sum() > 2 and terminated[longest].all():
            if episode_end is None:
                problem = (
                    f"it is set in all {longest.sum():,} episodes of {lengths.max():,} rows, as a "
                    f"time limit would be. {_ASK_FOR_END} Shorter episodes count as terminal."
                )
                raise cells.error(longest.argmax(), roles["terminated"], problem)
            truncated = longest & (episode_end == "cutoff")
        terminated &= ~truncated
    if marks_ends:
        unflagged = episodes.last & ~terminated & ~truncated
        if unflagged.any() and episode_end is None and "terminated" not in roles:
            problem = f"the episode ends here, and no flag says how. {_ASK_FOR_END}"
            raise cells.error(unflagged.argmax(), roles["truncated"], problem)
        (terminated if episode_end == "terminal" else truncated)[unflagged] = True
    elif episode_end is not None and "terminated" in roles and not done:
        schema.notes.append(
            f"{schema.table.path} has its own flags, so env.episode_end does not apply."
        )
    return terminated, truncated


def without_loose_ends(schema: Schema, log: Log, episodes: Episodes, loose: np.ndarray) -> Log:
    """`log` without the `loose [M]` rows, whose next observations nobody saw."""
    path = schema.table.path
    if not loose.any():
        return log
    sizes = np.bincount(log.tasks[~loose], minlength=len(log.task_names))
    if not sizes.all():
        raise InputError(
            f"{path}: task {quoted(log.task_names[sizes.argmin()])} has no transition, because "
            "each of its episodes is cut off after one row. Check env.columns.episode."
        )
    truncated = log.truncated | (~episodes.last & loose[episodes.successors])
    rest = LeftOut(log.tasks[loose], episodes.numbers[loose], log.rewards[loose])
    left_out = None if log.episodes is None else rest
    return replace(log, truncated=truncated, left_out=left_out).rows(~loose)


def _done(schema: Schema, roles: Mapping[str, str]) -> bool:
    """Whether a column called done stands for `terminated`, and the user has not said so."""
    name = column_key(roles.get("terminated", ""))
    return name in ("done", "dones") and not schema.is_named("terminated")
