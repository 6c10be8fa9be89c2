"""The sizes above which an input is refused, and the checks that come before any reading."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mtrl.core.errors import InputError

MAX_BYTES = 64 * 2**30  # of a file, and of the unpacked arrays that are read from it
MAX_WORKBOOK_BYTES = 256 * 2**20
MAX_FILES = 100_000
MAX_ROW_BYTES = 4 * 2**20  # of a CSV file
MAX_ROWS = 200_000_000
MAX_COLUMNS = 100_000  # of a CSV file; also the most arrays in an .npz file
MAX_LEVEL = 100_000
MAX_ACTIONS = 10_000
MAX_CATEGORIES = 100_000  # of a column
MAX_SPACE_CATEGORIES = 10_000  # of all Discrete parts of an env's observation together


@contextmanager
def readable(what: Path | str, *damage: type[Exception]) -> Iterator[None]:
    """Turn a failure to read, or a library's errors for `damage`, into one that names `what`."""
    kinds: tuple[type[Exception], ...] = (OSError, *damage)
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{what} does not exist (looked from {Path.cwd()}).") from None
    except kinds as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(f"{what} cannot be read: {cause:.300}.") from error


def check_file(path: str | Path) -> Path:
    """Return `path` if it is a readable file that is neither empty nor too large."""
    if not isinstance(path, str | Path):
        raise InputError(f"A file's path is {path!r}; it must be text.")
    with readable(path := Path(path).expanduser()):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not a regular file. Give the path of a file.")
        path.open("rb").close()
    if status.st_size == 0:
        raise InputError(f"{path} is empty.")
    check_size(str(path), status.st_size)
    return path


def check_size(what: str, num_bytes: int) -> None:
    """Refuse more than `MAX_BYTES`."""
    if num_bytes > MAX_BYTES:
        raise InputError(
            f"{what} takes {num_bytes / 2**30:,.1f} GiB; the limit is {MAX_BYTES // 2**30} GiB."
        )


def check_count(path: Path | str, what: str, count: int, limit: int) -> None:
    """Refuse a file with more than `limit` of `what`."""
    if count > limit:
        raise InputError(f"{path} has {count:,} {what}; the limit is {limit:,}.")
