"""Users' text, on its way to a terminal or into a command. Importing this loads no torch."""

import os
import shlex
import subprocess
import unicodedata
from collections.abc import Sequence

# Control characters, and those that reverse the direction of what follows.
_ESCAPED = {
    code: ascii(chr(code))[1:-1]
    for code in (*range(0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
    if unicodedata.category(chr(code)) in ("Cc", "Cf") and chr(code) != "\n"
}


def printable(text: str) -> str:
    """`text` with whatever a terminal would obey spelled out. Line breaks stay."""
    return text.translate(_ESCAPED)


def command_line(words: Sequence[object]) -> str:
    """The words as this system's shell takes them."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([str(word) for word in words])
