"""Features and heads from labels."""

from mtrl.fitters.alternating import Alternating
from mtrl.fitters.frozen import Frozen
from mtrl.fitters.gradient import Gradient
from mtrl.fitters.losses import Batch, SquaredError
from mtrl.fitters.svd import SVD

__all__ = ["SVD", "Alternating", "Batch", "Frozen", "Gradient", "SquaredError"]
