"""A joint fit of B and the heads for the linear class, which works when N < D."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mtrl.core import ranks
from mtrl.core.actions import Discrete
from mtrl.core.batches import Labels, Pairs
from mtrl.core.errors import check_flag, check_float, check_int
from mtrl.core.features import FeatureMap, Features
from mtrl.core.protocols import Fit
from mtrl.core.seeding import stream
from mtrl.fitters.conditioning import linear_module
from mtrl.fitters.heads import HeadSolver, label_scales, moment_of
from mtrl.fitters.holdout import Split, select_directions
from mtrl.linalg.groups import Groups
from mtrl.linalg.spectra import pseudo_inverse, whitening
from mtrl.representations.linear import Linear

# With auto_dim, each fit may widen a block by half, up to this many columns.
_MAX_WIDTH = 128
# More labels than this cost memory and teach B little. A sweep's heads still use all rows.
_MAX_LABELS = 6_000_000
# Whitening n inputs takes n³ steps, so more than this many are only scaled.
_MAX_WHITENED = 1280
_CG_STEPS = 2


class Alternating:
    """Minimises Algorithm 1's joint loss by turns: heads in closed form, then B.

    B takes conjugate-gradient steps in whitened inputs, because plain descent stalls on inputs
    that are not isotropic. Each label column counts by its precision.

    Args:
        iterations: The most turns.
        tolerance: Stop when a turn lowers the held-out loss by less than this share.
        auto_dim: Choose d by held-out loss.
    """

    shards = True

    def __init__(
        self, *, iterations: int = 30, tolerance: float = 0.002, auto_dim: bool = False
    ) -> None:
        self.iterations = check_int("fitter.iterations", iterations)
        self.tolerance = check_float("fitter.tolerance", tolerance)
        self.auto_dim = check_flag("auto_dim", auto_dim)

    def check(self, features: FeatureMap, num_tasks: int) -> None:
        linear_module(features, "alternating")

    def __call__(self, labels: Labels, previous: Fit, seed: int) -> Fit:
        labels = labels.thinned(_MAX_LABELS)
        pairs = labels.pairs
        module = linear_module(previous.features, "alternating")
        inputs = module.inputs(previous.features.inputs(pairs.observations))
        problem = _Problem(inputs, pairs, previous.features.actions, module.blocks)
        split = Split.of(pairs, 0.1)
        scales = label_scales(labels.values)
        values = labels.values / scales
        basis = module.basis.detach()
        if self.auto_dim:
            basis = _widen(basis, seed)

        turn = problem.fit_heads(basis, values, split)
        for _ in range(self.iterations):
            last_loss = turn.held_out
            turn = problem.fit_heads(problem.fit_basis(turn, values), values, split)
            if (turn.held_out / last_loss).log().mean() > -self.tolerance:
                break
        basis = turn.basis
        if self.auto_dim:
            scaled = values * turn.held_out.rsqrt()
            mix = select_directions(problem.features(basis), pairs, scaled, split)
            basis = basis @ mix.float()
        everything = Split(pairs.weights, pairs.weights)
        basis = problem.fit_basis(problem.fit_heads(basis, values, everything), values)

        fitted = Linear.from_basis(basis, module.inputs.intercept)
        solver = HeadSolver(problem.features(fitted.basis.detach()), pairs)
        heads = solver.solve(values, None)
        train = solver.errors(heads, values, pairs.weights).mean()
        losses = {"train": float(train), "held_out": float(turn.held_out.mean())}
        return Fit(replace(previous.features, module=fitted), heads * scales, losses)


@dataclass(frozen=True)
class _Iterate:
    """A basis whose features are white, its best heads, and each column's held-out loss `[K]`."""

    basis: Tensor
    solver: HeadSolver
    heads: Tensor
    held_out: Tensor


class _Problem:
    """The products with `inputs [M, n]` that both half-steps need, for either shape of basis."""

    def __init__(self, inputs: Tensor, pairs: Pairs, actions: Discrete, blocks: bool) -> None:
        self._inputs = inputs
        self._pairs = pairs
        self._actions = actions
        self._groups = None if blocks else Groups(pairs.actions, actions.count)
        self._tiles = inputs if self._groups is None else self._groups.pack(inputs)
        sample = inputs[:: 1 + ranks.count(len(inputs)) // (200 * inputs.shape[1] + 200_000)]
        self._metric = (_Metric if inputs.shape[1] <= _MAX_WHITENED else _Diagonal)(sample)

    def features(self, basis: Tensor) -> Features:
        rows = self._forward(basis)
        # Only the taken action's features are read, so they may stand for every action.
        values = rows if self._groups is None else rows[:, None].expand(-1, self._actions.count, -1)
        return Features(values, self._actions)

    def fit_heads(self, basis: Tensor, values: Tensor, split: Split) -> _Iterate:
        # Collinear inputs leave directions that no row sees, into which whitening would drift.
        basis = self._metric.project(basis)
        moment = self._metric.moment(basis)
        basis = basis @ whitening(moment if moment.ndim == 2 else moment.mean(0), 1e-6).float()
        solver = HeadSolver(self.features(basis), self._pairs, split.train)
        heads = solver.solve(values, None)
        # The floor keeps a column without noise from drowning out all the others.
        return _Iterate(basis, solver, heads, solver.errors(heads, values, split.held_out) + 1e-3)

    def fit_basis(self, turn: _Iterate, values: Tensor) -> Tensor:
        """A better basis for the turn's heads, by preconditioned conjugate gradients."""
        groups = turn.solver.groups
        weights = turn.solver.weights.float()[:, None]
        precision = turn.held_out.rsqrt()
        heads = (turn.heads * precision).flatten(0, 1).float()
        errors = ((values - turn.solver.predict(turn.heads)) * precision).float()
        curvature = heads @ heads.mT
        mean = ranks.average(curvature.double().mean(0), len(curvature))
        mean.diagonal().add_(1e-4 * mean.trace() / len(mean))
        right = pseudo_inverse(mean).float()

        basis = turn.basis
        residual = self._adjoint(weights * groups.times(groups.pack(errors), heads.mT))
        direction = torch.zeros_like(basis)
        last = torch.ones((), device=basis.device)
        for _ in range(_CG_STEPS):
            preconditioned = self._metric.solve(residual) @ right
            size = (residual * preconditioned).sum()
            direction = preconditioned + size / last * direction
            tiles = groups.pack(self._forward(direction))
            image = self._adjoint(weights * groups.times(tiles, curvature))
            bend = (direction * image).sum()
            if not (size > 0 and bend > 0):
                break
            basis = basis + size / bend * direction
            residual = residual - size / bend * image
            last = size
        return basis

    def _forward(self, basis: Tensor) -> Tensor:
        """Bᵀξ, `[M, k]`."""
        if self._groups is None:
            return self._inputs @ basis
        return self._groups.times(self._tiles, basis)

    def _adjoint(self, rows: Tensor) -> Tensor:
        """The transpose of `_forward`: from `[M, k]` to the shape of the basis."""
        if self._groups is None:
            return ranks.total(self._inputs.T @ rows)
        return ranks.total(self._groups.outer(self._tiles, self._groups.pack(rows)))


class _Metric:
    """The second moment Σ of `inputs [M, n]`, as it acts on a basis `[..., n, k]`."""

    def __init__(self, inputs: Tensor) -> None:
        self._moment = moment_of(inputs)
        precision = pseudo_inverse(self._moment)
        self._precision = precision.float()
        self._span = (precision @ self._moment).float()

    def solve(self, basis: Tensor) -> Tensor:
        """Σ⁺B."""
        return self._precision @ basis

    def project(self, basis: Tensor) -> Tensor:
        """Σ⁺ΣB."""
        return self._span @ basis

    def moment(self, basis: Tensor) -> Tensor:
        """BᵀΣB."""
        return basis.double().mT @ self._moment @ basis.double()


class _Diagonal(_Metric):
    """Divides by the diagonal of Σ alone, which is all of it for one-hot inputs."""

    def __init__(self, inputs: Tensor) -> None:
        self._inputs = inputs
        squares = ranks.average(inputs.norm(dim=0).square() / len(inputs), len(inputs))[:, None]
        self._precision = torch.where(squares > 0, 1 / squares, 0.0)
        self._span = squares > 0

    def solve(self, basis: Tensor) -> Tensor:
        return self._precision * basis

    def project(self, basis: Tensor) -> Tensor:
        return self._span * basis

    def moment(self, basis: Tensor) -> Tensor:
        each = [moment_of(self._inputs @ part) for part in basis.reshape(-1, *basis.shape[-2:])]
        return torch.stack(each).mean(0)


def _widen(basis: Tensor, seed: int) -> Tensor:
    width = basis.shape[-1]
    size = basis.shape[:-1].numel()
    extra = max(min(width + max(width // 2, 8), size, _MAX_WIDTH) - width, 0)
    noise = torch.randn(*basis.shape[:-1], extra, generator=stream(seed)).to(basis.device)
    return Linear.from_basis(torch.cat([basis, noise], dim=-1)).basis.detach()
