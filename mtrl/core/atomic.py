"""Write a file completely or not at all, or add to its end."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mtrl.core.errors import InputError, check_choice


@contextmanager
def replacing(path: str | Path) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` once the block has succeeded."""
    path = Path(path)
    draft = path.parent / f".{uuid.uuid4().hex}.part"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def discard_drafts(folder: Path) -> None:
    """Delete what `replacing` has left in `folder` when its process was killed."""
    for draft in folder.glob(f".{'[0-9a-f]' * 32}.part"):
        draft.unlink(missing_ok=True)


def check_new(path: Path, suffixes: tuple[str, ...]) -> None:
    """Refuse to write over a user's file, which may hold results that were filled in by hand."""
    check_choice(f"The extension of {path}", path.suffix.lower(), suffixes)
    if path.expanduser().exists():
        raise InputError(f"{path} already exists. Choose another name.")


def append(path: Path, content: bytes, sync: bool = False) -> None:
    """Add to the end of a file. With `sync`, wait until the disk has it."""
    try:
        with path.open("ab") as file:
            file.write(content)
            file.flush()
            if sync:
                os.fsync(file.fileno())
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
