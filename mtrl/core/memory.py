"""How much memory this process may have."""

import ctypes
import os
import platform
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil


def memory_limit(root: Path = Path("/")) -> int:
    """The machine's bytes, or fewer if a container, a Slurm job or `ulimit -v` says so.

    The ranks of a node share all but the last of those.
    """
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    limits = [psutil.virtual_memory().total // ranks]
    if sys.platform == "linux":
        limits += [psutil.Process().rlimit(psutil.RLIMIT_AS)[0]]
        limits += [limit // ranks for limit in _cgroup_limits(root)]
    return int(min(limit for limit in limits if limit > 0))


def release_freed() -> None:
    """Hand freed pages back. Glibc keeps, and seldom reuses, those of torch's aligned blocks."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@cache
def _cgroup_limits(root: Path) -> list[int]:
    """The limits of this process's groups and of all above them, in either version of cgroups."""
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers in ("", "memory"):
                group = Path(name.lstrip("/"))
                file = "memory.limit_in_bytes" if controllers else "memory.max"
                for each in (group, *group.parents):
                    with suppress(OSError, ValueError):  # "max" is no limit.
                        path = root / "sys/fs/cgroup" / controllers / each / file
                        limits.append(int(path.read_text()))
    return limits
