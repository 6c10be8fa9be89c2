"""Which state-action pairs to query."""

from mtrl.core.protocols import Plan, Request
from mtrl.samplers.designs import Choice, Design, EOptimal, GOptimal, Variance
from mtrl.samplers.distributions import Basis, Uniform

__all__ = [
    "Basis",
    "Choice",
    "Design",
    "EOptimal",
    "GOptimal",
    "Plan",
    "Request",
    "Uniform",
    "Variance",
]
