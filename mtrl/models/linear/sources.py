"""The source rows that a prior reads, with the bases and the probes from one fit to all tasks."""

from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.features import FeatureMap, Features
from mtrl.core.seeding import stream
from mtrl.fitters.heads import label_scales
from mtrl.linalg.distinct import distinct
from mtrl.linalg.regression import Gram, Inputs, ridge_inverse
from mtrl.linalg.spectra import eigen, second_moment
from mtrl.models.linear.bases import Bases, shows_dynamics, stride
from mtrl.models.linear.config import LinearConfig
from mtrl.models.linear.pool import TransitionPool

# Tasks are compared at this many transitions.
COMPARED = 4000
# The probes' noise is estimated from this many tasks.
_NOISE_TASKS = 12
# Each block keeps the shared inputs' second moment, so past so many blocks they must be narrower.
_SHARING_BLOCKS = 64


class SourceRows:
    """n source rows in the order of their T tasks. The arguments are from `encode_sources`.

    Attributes:
        pool: The rows, on the first m features. With no model fitted yet, their `residuals` are
            the outcomes themselves, in `units`.
        tasks: `[n]`, numbered from 0. `slices` has the rows of each.
        sample: The numbers of some random rows.
        moved: `[n]`, the rows that show the dynamics.
        inverse: (XᵀX + ridge)⁻¹, `[C, m, m]`.
        probe_mean: `[C·k, J]`, the pooled fit of the next state's probes.
        probe_residuals: `[n, J]`, what that fit leaves.
        basis: See `StagePrior`, as for `shared_basis`, `units` and `probes`.
    """

    def __init__(
        self,
        features: FeatureMap,
        states: Features,
        rows: Transitions,
        ends: Tensor,
        config: LinearConfig,
    ) -> None:
        self.config = config
        self.actions = states.actions
        self.tasks = rows.tasks.unique(return_inverse=True)[1]
        stops = torch.bincount(self.tasks).cumsum(0).tolist()
        self.slices = [slice(*span) for span in pairwise([0, *stops])]
        outcomes = torch.stack([rows.rewards, rows.terminated.double()], dim=1)
        self.units = label_scales(outcomes)
        outcomes = outcomes / self.units
        before, after = ends
        pool = TransitionPool(
            states=states.values,
            origins=before,
            actions=rows.actions,
            destinations=after,
            counts=torch.ones_like(rows.rewards),
            residuals=outcomes,
            weight_slopes=outcomes[:, :0],
            legal=states.legal,
        )

        order = torch.randperm(len(rows), generator=stream("compared")).to(outcomes.device)
        self.sample = order[:COMPARED]
        bases = Bases.of(features, states[before[self.sample]])
        phi_root = bases.root(raw=False)
        raw_root = bases.root(raw=True)
        narrow = phi_root[: bases.narrow]
        values = states.of_states()
        self.moved = shows_dynamics(
            values[:, : len(narrow)], before, after, rows.terminated, narrow, config
        )
        phi_probes = bases.probes(phi_root, config.feature_probes)
        probes = torch.cat([phi_probes, bases.probes(raw_root, config.input_probes)], dim=1)
        entered = torch.cat([part.double() @ probes for part in values.split(8192)])[after]
        outputs = torch.cat([outcomes, entered], dim=1)
        fit = _fit_pooled(pool, outputs, self.actions, [phi_root, raw_root], config.source_ridge)

        # The raw input joins the basis if it predicts reward, termination and φ's future better.
        loss_ratios = (fit.losses[1] / fit.losses[0])[: 2 + config.feature_probes]
        self.basis = raw_root if loss_ratios.log().mean() < -config.raw_input_gain else narrow
        # The shared inputs couple all blocks, so wide ones omit the raw input, and then φ.
        widest = config.max_shared_inputs * min(_SHARING_BLOCKS / states.num_blocks, 1) ** 0.5
        fitting = (basis for basis in (self.basis, narrow) if basis.shape[1] <= widest)
        self.shared_basis = next(fitting, narrow[:, :1])
        width = len(self.basis)
        self.pool = replace(pool, states=pool.states[..., :width].contiguous())
        self.inverse = ridge_inverse(fit.gram[:, :width, :width], self.basis, config.source_ridge)

        errors = fit.errors[:, 2:] * self.moved[:, None]
        whitening = self._whitening(errors, entered)
        self.probes = probes @ whitening
        self.probe_mean = fit.weights[:, 2:] @ whitening
        self.probe_residuals = errors @ whitening

    def inputs_in_basis(self, pool: TransitionPool) -> Inputs:
        """The inputs of some rows, in the prior's basis."""
        inputs = pool.inputs(self.actions, self.shared_basis)
        return replace(inputs, values=inputs.values @ self.basis)

    def on_features(self, weights: Tensor) -> Tensor:
        """`weights [C·m′ + q, ...]` in the prior's basis, as weights on the first m features."""
        shape = (len(self.inverse), self.basis.shape[1])
        blocks, shared = weights.tensor_split([shape[0] * shape[1]])
        blocks = torch.einsum("ij,cj...->ci...", self.basis, blocks.unflatten(0, shape))
        return torch.cat([blocks.flatten(0, 1), shared])

    def _whitening(self, errors: Tensor, entered: Tensor) -> Tensor:
        """Σ^(−1/2), for the covariance Σ of what each task's fit leaves of the `errors [n, J]`."""
        # The pooled errors count as some rows too, for tasks that have fewer rows than weights.
        freedom = self.config.probe_noise_shrinkage * errors.shape[1]
        squares = freedom * second_moment(errors)
        for task in self.slices[:: stride(len(self.slices), _NOISE_TASKS)]:
            inputs = self.pool[task].inputs(self.actions).scaled(self.moved[task].double())
            gram = Gram.of(inputs).matrix
            inverse = ridge_inverse(gram, self.basis, self.config.source_ridge)
            weights = inverse @ inputs.moments(errors[task])
            noise = errors[task] - inputs.times(weights.flatten(0, 1))
            squares += noise.T @ noise
            freedom += float(self.moved[task].sum() - (inverse * gram).sum())
        ridge = self.config.whitening_ridge * second_moment(entered)
        values, vectors = eigen(squares / freedom + ridge)
        kept = values >= 1e-8 * values[-1]
        return vectors[:, kept] * torch.where(values > 0, values.rsqrt(), 0.0)[kept]


@dataclass(frozen=True)
class _PooledFit:
    """Ridge regressions of K outputs on all tasks' rows, in each of several bases.

    Attributes:
        gram: XᵀX, `[C, k, k]`.
        losses: Each basis's generalised cross-validation loss `[K]`.
        weights: `[C·k, K]`, in the last basis.
        errors: `[n, K]`, of those weights.
    """

    gram: Tensor
    losses: list[Tensor]
    weights: Tensor
    errors: Tensor


def _fit_pooled(
    pool: TransitionPool, outputs: Tensor, actions: Discrete, roots: list[Tensor], ridge: float
) -> _PooledFit:
    first, index = distinct(pool.origins * actions.count + pool.actions)
    pairs = pool[first]
    counts = torch.bincount(index)[:, None]
    sums = outputs.new_zeros(len(first), outputs.shape[1]).index_add_(0, index, outputs)
    parts = []
    for chunk in pairs.chunks():
        inputs = pairs[chunk].inputs(actions)
        parts.append(inputs.moments(torch.cat([inputs.values * counts[chunk], sums[chunk]], dim=1)))
    gram, moments = torch.stack(parts).sum(0).tensor_split([-outputs.shape[1]], dim=2)
    losses = []
    for root in roots:
        inverse = ridge_inverse(gram, root, ridge)
        weights = inverse @ moments
        explained = (weights * (2 * moments - gram @ weights)).sum((0, 1))
        spare = (1 - (inverse * gram).sum() / len(outputs)).clamp(min=1e-6)
        losses.append((outputs.square().mean(0) - explained / len(outputs) + 1e-4) / spare**2)
    weights = weights.flatten(0, 1)
    fitted = torch.cat([pairs[chunk].inputs(actions).times(weights) for chunk in pairs.chunks()])
    return _PooledFit(gram, losses, weights, outputs - fitted[index])
