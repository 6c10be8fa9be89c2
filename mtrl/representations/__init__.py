"""Plain modules from observations to features."""

from mtrl.representations.checks import check_representation
from mtrl.representations.linear import Linear, RawInput
from mtrl.representations.networks import CNN, MLP

__all__ = ["CNN", "MLP", "Linear", "RawInput", "check_representation"]
