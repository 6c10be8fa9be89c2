"""What a query would teach under a belief, in the form that samplers take."""

import torch
from torch import Tensor

from mtrl.core.errors import check_memory
from mtrl.linalg.regression import Inputs
from mtrl.models.linear.belief import Belief
from mtrl.models.linear.components import block_covariance
from mtrl.models.linear.prior import NEXT_STATE, REWARD, TERMINATION

# Informed components that are less probable than this are not worth their columns.
_NEGLIGIBLE = 1e-3


def design_features(belief: Belief, observations: Tensor) -> Tensor:
    """`design_rows` written out, `[B, A, p]`."""
    rows = design_rows(belief, observations)
    advice = "Give it fewer candidates, or use sampler=variance with transfer.rounds=auto."
    check_memory("The design", 24 * len(rows) * rows.dim, advice)
    return rows.dense().view(len(observations), -1, rows.dim)


def design_rows(belief: Belief, observations: Tensor) -> Inputs:
    """A row for each pair, whose inner products are posterior covariances, over a query's noise.

    The output groups are summed, each over its noise, so that a noisy reward cannot hide what a
    query would show of the dynamics. The part that is due to the task vector and the shared weights
    is that of the likeliest informed choice of components.
    """
    hypotheses = belief.hypotheses
    posterior = belief.posterior
    states = hypotheses.features(observations)
    pairs = states.actions.pairs(len(observations), observations.device)
    check_memory("The design", 64 * len(pairs[0]) * states.width, "Give it fewer candidates.")
    inputs = belief.expected_inputs(states, *pairs)
    covariance = inputs.values.new_zeros(states.num_blocks, states.width, states.width)
    columns = [inputs.values[:, :0]]
    for group, variance in _output_variances(belief).items():
        mixture = posterior.mixtures[group]
        # A geometric mean: the noisiest component would rule a plain one, and ask for repeats.
        noise = torch.stack([each.component.noise**each.weight for each in mixture]).prod(0)
        noise = noise + hypotheses.config.min_query_noise * variance
        covariance += block_covariance(mixture) / noise[:, None, None]
        informed = belief.probability(group)
        if informed > _NEGLIGIBLE:
            choices = posterior.weights.argsort(descending=True).tolist()
            best = next(each for each in choices if posterior.component(group, each).informed)
            _, root = posterior.gaussian(group, best, compact=True)
            scale = (informed / root.shape[1] / noise[inputs.blocks, None]).sqrt()
            columns.append(inputs.times(root).flatten(1) * scale)
    diagonal = covariance.diagonal(dim1=1, dim2=2)
    diagonal += 1e-7 * diagonal.max() + 1e-12
    values = inputs.times(torch.linalg.cholesky(covariance).flatten(0, 1))
    return Inputs(values, inputs.blocks, states.num_blocks, torch.cat(columns, dim=1))


def _output_variances(belief: Belief) -> dict[int, float]:
    """The variance of each group's outputs. One that the data shows no sign of is left out."""
    hypotheses = belief.hypotheses
    probes = float((hypotheses.states.of_states().double() @ hypotheses.probes).square().mean())
    if hypotheses.prior is not None:
        return {REWARD: 1.0, TERMINATION: 1.0, NEXT_STATE: max(probes, 1.0)}
    variances = {}
    for group in (REWARD, TERMINATION):
        moments = belief.data[group][False]
        if mean_square := float(moments.energy[:, 0, 0].sum() / moments.counts.sum().clamp(min=1)):
            variances[group] = mean_square
    return variances | {NEXT_STATE: probes or 1.0}
