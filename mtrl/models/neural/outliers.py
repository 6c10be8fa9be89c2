"""Student-t errors for the dynamics, so that a few impacts do not drown all other steps.

Such an error is Gaussian with a variance of its own. `weights` is the expected precision of each.
"""

from torch import Tensor

_ITERATIONS = 12


def weights(squares: Tensor, scales: Tensor, degrees: float) -> Tensor:
    """(ν + 1) / (ν + error² / scale²), for ν `degrees`. At ν = 0 it is 1, as for a Gaussian."""
    if not degrees:
        return squares.new_ones(squares.shape)
    return (degrees + 1) / (degrees + squares / scales)


def squared_scales(squares: Tensor, degrees: float, floor: float) -> Tensor:
    """The likeliest scale² `[O]` of each column of squared errors `[B, O]`, plus the `floor`."""
    scales = squares.mean(0) + floor
    for _ in range(_ITERATIONS):
        scales = (weights(squares, scales, degrees) * squares).mean(0) + floor
    return scales
