"""Ways to spend a target's queries and to solve it on frozen features."""

from mtrl.methods.bayes import Bayes
from mtrl.methods.ridge import Ridge

__all__ = ["Bayes", "Ridge"]
