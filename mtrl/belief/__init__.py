"""A distribution over one task's model: its prior from the sources, and its posterior."""

from mtrl.belief.belief import Belief

__all__ = ["Belief"]
