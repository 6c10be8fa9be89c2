"""A run folder's JSON files, and who may write to it. Importing this loads no torch."""

import errno
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from mtrl.core.atomic import replacing
from mtrl.core.errors import InputError, check_flag
from mtrl.core.text import command_line
from mtrl.runs.migrations.settings import upgrade_json

FORMAT = 3
READABLE = range(1, FORMAT + 1)
# What `flock` answers on file systems that lack it, such as Lustre and some NFS mounts.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class NewerFormatError(InputError):
    """A later version of mtrl wrote the file."""


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write strict JSON atomically, with the format number. NaN and infinity become null."""
    text = json.dumps(_strict({"format": FORMAT, **content}), ensure_ascii=False, indent=1)
    with replacing(path) as file:
        file.write(text.encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read what `write_json` wrote, in this or an earlier format."""
    try:
        content = json.loads(path.read_bytes(), object_hook=_restore_infinity)
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror}. Is {path.parent} a run folder?"
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    check_format(path, content.get("format") if isinstance(content, dict) else None)
    return upgrade_json(path.name, content)


def check_format(path: Path, version: object) -> None:
    if isinstance(version, int) and version > FORMAT:
        raise NewerFormatError(
            f"{path} has format {version}, and this mtrl reads up to {FORMAT}. Upgrade mtrl."
        )
    if version not in READABLE:
        raise InputError(f"{path} is damaged: its format is {version!r}.")


def require_trust(code: Iterable[str], folder: Path, trust: bool) -> None:
    """Refuse to run the foreign `code` that a folder names, unless the user trusts the folder."""
    if not check_flag("trust", trust) and (names := sorted(set(code))):
        raise InputError(
            f"{folder} may run code outside mtrl: {', '.join(names)}. If you trust the folder, add "
            "trust=true, or --trust to a subcommand. In Python pass trust=True, or your module as "
            "module=."
        )


def needs_trust(record: Mapping[str, Any]) -> bool:
    """Whether a run.json names code outside mtrl."""
    return bool(record.get("foreign"))


def resume_command(folder: Path, record: Mapping[str, Any]) -> str:
    """The command that finishes the run in `folder`, whose run.json is `record`."""
    trust = ["trust=true"] if needs_trust(record) else []
    return command_line(["mtrl", f"resume={folder}", *trust])


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Be the only process that writes to `folder`. A killed process gives up its claim."""
    lock: filelock.BaseFileLock = filelock.FileLock(folder / ".lock", fallback_to_soft=False)
    advice = "Choose another hydra.run.dir."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            # This lock is a file's existence. It sees a dead owner only on the owner's own node.
            lock = filelock.SoftFileLock(folder / ".claimed")
            advice += f" If that run was killed, delete {lock.lock_file}."
            lock.acquire(timeout=1)
    except filelock.Timeout:
        raise InputError(f"Another run is writing to {folder}. {advice}") from None
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def recording_status(folder: Path, record: Mapping[str, Any]) -> Iterator[None]:
    """Keep `run.json` true: running, and then finished, interrupted or failed."""

    def write(status: str, error: str | None = None) -> None:
        write_json(folder / "run.json", {**record, "status": status, "error": error})

    write("running")
    try:
        yield
    except BaseException as error:
        status = "failed" if isinstance(error, Exception) else "interrupted"
        # A full disk must not hide the first error.
        with suppress(InputError):
            write(status, f"{type(error).__name__}: {error}")
        raise
    write("finished")


def _restore_infinity(section: dict[str, Any]) -> dict[str, Any]:
    """Strict JSON stores an infinite `source.memory` as null, which no user can set it to."""
    source = section.get("source")
    if isinstance(source, dict) and source.get("memory", 0) is None:
        source["memory"] = math.inf
    return section


def _strict(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
