"""Plain modules from observations to features."""

from mtrl.representations.linear import Linear, RawInput
from mtrl.representations.networks import CNN, MLP, ActionMLP
from mtrl.representations.radial import OneHot, Radial

__all__ = ["CNN", "MLP", "ActionMLP", "Linear", "OneHot", "Radial", "RawInput"]
