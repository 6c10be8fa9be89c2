"""Digests of the user's files that a run's simulator or plug-ins may rest on."""

import os
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from mtrl.core.recipes import file_digest, foreign_code

_LIBRARIES = {"site-packages", "dist-packages"}


def import_digests(config: object, also: Iterable[str] = ()) -> dict[str, str]:
    """A digest of each imported file below the folders that the code of `config` came from.

    The keys are paths from those folders. Installed libraries and mtrl itself are left out.

    Args:
        also: Earlier keys. Their files count even if nothing has imported them yet.
    """
    named = [
        path.partition(":")[0] if ":" in path else path.rpartition(".")[0]
        for path in foreign_code(config)
    ]
    if not named:
        return {}
    standard = sysconfig.get_path("stdlib")
    files = {
        name: Path(file)
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and not file.startswith(standard)
        and _LIBRARIES.isdisjoint(file.split(os.sep))  # noqa: PTH206
        and name.partition(".")[0] not in ("mtrl", "__main__", "__mp_main__")
    }
    roots = {
        files[name].parents[name.count(".") + int(files[name].stem == "__init__")]
        for name in named
        if name in files
    }
    return {
        file.relative_to(root).as_posix(): file_digest(file)
        for root in sorted(roots)
        for file in sorted({*files.values(), *(root / key for key in also)})
        if file.is_relative_to(root) and file.is_file()
    }
