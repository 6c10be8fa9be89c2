"""Section 5's fit: one regression for each task, then an SVD of the solutions."""

from dataclasses import replace

import torch

from mtrl.core.batches import Labels
from mtrl.core.errors import InputError, check_flag, check_float
from mtrl.core.features import FeatureMap
from mtrl.core.protocols import Fit
from mtrl.fitters.conditioning import linear_module, normalize_features
from mtrl.fitters.heads import HeadSolver
from mtrl.fitters.holdout import Split, select_directions
from mtrl.representations.linear import Linear


class SVD:
    """B̂ is the top d left singular vectors of Θ = [θ₁ … θ_T], and w = B̂ᵀθ. It needs N ≥ D.

    With blocks, each action's part of θ is a column of its own.

    Args:
        ridge: λ of each task's regression, on the summed loss.
        auto_dim: Choose d by held-out loss.
    """

    def __init__(self, ridge: float = 0.01, *, auto_dim: bool = False) -> None:
        self.ridge = check_float("fitter.ridge", ridge)
        self.auto_dim = check_flag("auto_dim", auto_dim)

    def check(self, features: FeatureMap, num_tasks: int) -> None:
        """Refuse a d that the solutions of T tasks cannot span."""
        module = linear_module(features, "svd")
        blocks = features.num_actions if module.blocks else 1
        size = module.basis.shape[-2] * features.num_actions
        dim = blocks * module.basis.shape[-1]
        limit = min(size, blocks**2 * num_tasks)
        if dim > limit and not self.auto_dim:
            raise InputError(
                f"representation.dim is {dim}; fitter=svd allows at most {limit}, given D = {size} "
                f"and T = {num_tasks}. Lower it, or raise source.tasks."
            )

    def __call__(self, labels: Labels, previous: Fit, seed: int) -> Fit:
        pairs = labels.pairs
        values = labels.values
        features = previous.features
        self.check(features, pairs.num_tasks)
        module = linear_module(features, "svd")
        split = Split.of(pairs, 0.1 if self.auto_dim else 0.0)
        inputs = replace(features, module=module.inputs)(pairs.observations)
        solver = HeadSolver(inputs, pairs, split.train)
        solutions = solver.solve(values, self.ridge)  # [T, A, n, K]

        stacked = solutions.permute(2, 0, 1, 3) if module.blocks else solutions.permute(1, 2, 0, 3)
        columns = stacked.reshape(module.basis.shape[:-1].numel(), -1)
        vectors = torch.linalg.svd(columns, full_matrices=False).U
        top = vectors if self.auto_dim else vectors[:, : module.basis.shape[-1]]
        basis = top.unflatten(0, module.basis.shape[:-1])
        features = replace(features, module=Linear.from_basis(basis, module.inputs.intercept))
        if self.auto_dim:
            wide = features(pairs.observations)
            mix = select_directions(wide, pairs, values, split)
            features = normalize_features(features, wide.chosen(pairs.actions), mix)

        basis = linear_module(features, "svd").basis.detach().double()
        heads = basis.mT @ solutions
        heads = heads if module.blocks else heads.sum(1, keepdim=True)
        loss = solver.errors(basis @ heads, values, split.train).mean()
        return Fit(features, heads, {"train": float(loss)})
