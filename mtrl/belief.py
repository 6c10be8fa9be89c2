"""The posterior over one task that `Bayes.belief` returns."""

from mtrl.models.linear.belief import Belief

__all__ = ["Belief"]
