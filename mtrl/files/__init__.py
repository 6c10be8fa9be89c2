"""Readers and writers of users' files. Importing this loads no torch."""

from mtrl.files.layout import Layout
from mtrl.files.log import Log, write_log
from mtrl.files.log_reader import read_log
from mtrl.files.trials import read_states, write_trials

__all__ = [
    "Layout",
    "Log",
    "read_log",
    "read_states",
    "write_log",
    "write_trials",
]
