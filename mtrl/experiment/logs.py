"""Reads the logs that a run's config names."""

import hashlib
from collections.abc import Mapping
from typing import Any

from mtrl.core.recipes import file_digest
from mtrl.files import Layout, Log, read_log
from mtrl.files.opening import files_of
from mtrl.files.ranges import for_learning


def read_logs(
    env: Mapping[str, Any], layout: Layout | None
) -> tuple[dict[str, tuple[str, Log]], dict[str, str]]:
    """The name and the log of the "source" and of the "target", and a digest for each config key.

    A `layout` is that of pretrained features.
    """
    columns = {role: name for role, name in env["columns"].items() if name is not None}
    keys = ("num_actions", "episode_end", "action_bounds", "missing", "unconfounded")
    options = {key: env[key] for key in keys if key in env}
    logs, digests = {}, {}
    for role in (each for each in ("source", "target") if env[each] is not None):
        paths = [str(each) for each in _listed(env[role])]
        name, source = ", ".join(paths), paths if paths[1:] else paths[0] if paths else []
        parts = {role: read_log(source, columns=columns or None, layout=layout, **options)}
        wanted = env.get("target_tasks")
        if wanted is not None and (role == "target" or env["target"] is None):
            parts["target"] = parts[role].of_tasks(_listed(wanted))
            if role == "source":
                parts[role] = parts[role].of_tasks(_listed(wanted), keep=False)
        for side in list(parts):
            log = for_learning(parts.pop(side), layout)
            logs[side], layout = (name, log), log.layout
        digests[f"env.{role}"] = digest_of(source)
    return logs, digests


def digest_of(source: Any) -> str:
    """That of all the files of a log."""
    first, *rest = map(file_digest, files_of(source))
    return hashlib.sha256("".join([first, *rest]).encode()).hexdigest()[:16] if rest else first


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
