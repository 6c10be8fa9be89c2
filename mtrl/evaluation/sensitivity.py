"""How strong a hidden cause would overturn an improvement: the marginal sensitivity model.

A cause that the log lacks may multiply or divide the odds of an action by up to Λ (Tan, 2006). The
policy's value is then overstated by at most (Dorn and Guo, 2023)

    bias(Λ) = Σ_i ω_i·(1 − b_i) · (1 − 1/Λ) · −CVaR_τ(residual),    τ = 1 / (1 + Λ),

where b is the logged action's probability given the state, and CVaR_τ is the mean of the lowest
share τ. The residuals of all pairs are pooled, which errs toward a smaller Λ. Over several steps
the biases are added, which holds to first order for a cause that is drawn anew at each step.
"""

import numpy as np
from scipy.optimize import brentq

# What is reported where no odds ratio up to this one overturns the improvement.
STRONGEST = 100.0


def least_odds_ratio(lead: float, residuals: np.ndarray, exposures: np.ndarray) -> float:
    """The least Λ with bias(Λ) ≥ `lead`, for `residuals [M]` and `exposures [M]`, ω·(1 − b) ≥ 0."""
    if lead <= 0:
        return 1.0
    if not exposures.any():
        return STRONGEST
    order = residuals.argsort()
    centred = residuals[order] - np.average(residuals, weights=exposures)
    shares = np.append(0, exposures[order].cumsum()) / exposures.sum()
    shortfalls = np.append(0, -(exposures[order] * centred).cumsum())

    def excess(odds_ratio: float) -> float:
        tail = 1 / (1 + odds_ratio)
        return (1 - 1 / odds_ratio) * float(np.interp(tail, shares, shortfalls)) / tail - lead

    return STRONGEST if excess(STRONGEST) <= 0 else float(brentq(excess, 1, STRONGEST))
