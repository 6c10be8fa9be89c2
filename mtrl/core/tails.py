"""Logarithmic tails, which keep far-out readings distinct without letting them set the scale."""

import torch
from torch import Tensor

from mtrl.core.bulk import FAR, WIDEST, bulk_of
from mtrl.linalg.sizes import is_tracing

# A uniform column's standard deviation is about this share of its range.
_UNIT = 0.25


def tails_of(observations: Tensor) -> Tensor:
    """The `compress` parameters `[3, ...]` for `observations [M, ...]`: low, high and unit.

    A column that has far-out values is compressed from one unit beyond its ordinary ones. Any other
    is left as it is up to where a value would be far out.
    """
    tails = no_tails(observations.shape[1:]).to(observations.device)
    if observations[0].numel() > WIDEST:
        return tails
    values = observations.flatten(1).float().numpy(force=True)
    low, high = (torch.tensor(each).to(tails) for each in bulk_of(values))
    least, greatest = observations.flatten(1).float().aminmax(dim=0)
    unit = _UNIT * (high - low)
    margin = torch.where((least < low) | (greatest > high), unit, FAR * (high - low))
    fitted = torch.stack([low - margin, high + margin, unit])
    return fitted.where(unit > 0, tails.flatten(1)).view_as(tails)


def no_tails(shape: tuple[int, ...]) -> Tensor:
    """Those `[3, *shape]` under which `compress` is the identity."""
    return torch.stack([torch.full(shape, each) for each in (-torch.inf, torch.inf, 1.0)])


def compress(observations: Tensor, tails: Tensor | None) -> Tensor:
    """c ± unit·L(L(|x − c| / unit)), for L(t) = log(1 + t) and x clamped to c in [low, high].

    It is increasing, and exactly the identity between low and high. The second logarithm keeps any
    reading within a few units, so that rare far ones are alike enough to be learned together.
    """
    if tails is None:
        return observations
    low, high, unit = tails.to(observations.device).unbind()
    inside = observations.maximum(low).minimum(high)
    # On another device, looking at the numbers would cost more than it saves.
    if observations.is_cpu and not is_tracing() and bool((inside == observations).all()):
        return observations
    excess = observations - inside
    logarithm = (unit + excess.abs()).log() - unit.log()  # The quotient could overflow.
    return inside + excess.sign() * unit * logarithm.log1p()
