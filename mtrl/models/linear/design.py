"""What a query would teach under a belief, in the form that samplers take."""

import torch
from torch import Tensor

from mtrl.core.errors import check_memory
from mtrl.linalg.regression import Inputs
from mtrl.models.linear.belief import Belief
from mtrl.models.linear.posterior import block_covariance
from mtrl.models.linear.prior import NEXT_STATE

# No answer counts as more exact than this share of an output's variance.
_LEAST_NOISE = 0.01


def design_features(belief: Belief, observations: Tensor) -> Tensor:
    """`design_rows` written out, `[B, A, p]`."""
    rows = design_rows(belief, observations)
    advice = "Give it fewer candidates, or use sampler=variance with transfer.rounds=auto."
    check_memory("The design", 24 * len(rows) * rows.dim, advice)
    return rows.dense().view(len(observations), -1, rows.dim)


def design_rows(belief: Belief, observations: Tensor) -> Inputs:
    """A row for each pair, whose inner products are posterior covariances, over a query's noise.

    The views are summed, each over its own noise, so that a noisy reward cannot hide what a query
    would show of the dynamics. The part that is due to the task vector and the shared weights is
    that of the likeliest informed choice of rivals.
    """
    model, posterior = belief.hypotheses, belief.posterior
    states = model.features(observations)
    pairs = states.actions.pairs(len(observations), observations.device)
    check_memory("The design", 64 * len(pairs[0]) * states.width, "Give it fewer candidates.")
    inputs = belief.expected_inputs(states, *pairs)
    covariance, columns = inputs.values.new_zeros(states.num_blocks, *[states.width] * 2), []
    for view, unit in _variances(belief).items():
        rivals = posterior.rivals(view)
        # The mean of rival noises would be that of the loudest, and ask for needless repeats.
        noises = torch.stack([(own.level * own.rivals.noise) ** w for w, own, _ in rivals])
        noise = noises.prod(0) + _LEAST_NOISE * unit
        covariance += block_covariance([(w, own) for w, own, _ in rivals]) / noise[:, None, None]
        if (share := belief.probability(view)) > 1e-3:
            choices = posterior.weights.argsort(descending=True).tolist()
            best = next(each for each in choices if posterior.rival(view, each).rivals.informed)
            root = posterior.gaussian(view, best, own_factors=True)[1]
            scale = (share / root.shape[1] / noise[inputs.blocks, None]).sqrt()
            columns.append(inputs.times(root).flatten(1) * scale)
    diagonal = covariance.diagonal(dim1=1, dim2=2)
    diagonal += 1e-7 * diagonal.max() + 1e-12
    own = inputs.times(torch.linalg.cholesky(covariance).flatten(0, 1))
    return Inputs(own, inputs.blocks, states.num_blocks, torch.cat([own[:, :0], *columns], dim=1))


def _variances(belief: Belief) -> dict[int, float]:
    """The variance of each view's outputs. One that the data shows no sign of is left out."""
    model = belief.hypotheses
    probes = float((model.states.of_states().double() @ model.probes).square().mean())
    if model.prior is not None:
        return {0: 1.0, 1: 1.0, NEXT_STATE: max(probes, 1.0)}
    moments = [each[False] for each in belief.data]
    sizes = [float(own.energy[:, 0, 0].sum() / own.counts.sum().clamp(min=1)) for own in moments]
    return {view: size for view, size in enumerate([*sizes[:NEXT_STATE], probes or 1.0]) if size}
