"""Bayesian linear regression in which each row has its block's weights and some shared ones.

    y = x·w[block] + g·u + ε,   w[c] ~ N(0, ρ·T[c]T[c]ᵀ),   u ~ N(0, ρ·diag(v)),   ε ~ N(0, σ²[c])

The blocks are eliminated one by one, so the cost is linear in their number. One eigendecomposition
serves every scale ρ. Weights are stacked as `[C·k + q, ...]`, with the q shared ones last.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from mtrl.linalg.spectra import eigen

Spectrum = tuple[Tensor, Tensor]


@dataclass(frozen=True, eq=False)
class Inputs:
    """n rows, in float64: x as `values [n, k]`, their `blocks [n]`, and g as `shared [n, q]`."""

    values: Tensor
    blocks: Tensor
    num_blocks: int
    shared: Tensor

    @classmethod
    def plain(cls, rows: Tensor) -> "Inputs":
        """`rows [n, k]` as one block."""
        rows = rows.double()
        return cls(rows, rows.new_zeros(len(rows), dtype=torch.int64), 1, rows[:, :0])

    def __len__(self) -> int:
        return len(self.blocks)

    def __getitem__(self, index: Tensor | slice) -> "Inputs":
        return Inputs(self.values[index], self.blocks[index], self.num_blocks, self.shared[index])

    def __add__(self, other: "Inputs") -> "Inputs":
        """These rows, and then the `other` ones."""
        values, blocks, shared = (
            torch.cat([getattr(each, name) for each in (self, other)])
            for name in ("values", "blocks", "shared")
        )
        return Inputs(values, blocks, self.num_blocks, shared)

    @property
    def dim(self) -> int:
        """C·k + q."""
        return self.num_blocks * self.values.shape[1] + self.shared.shape[1]

    def dense(self) -> Tensor:
        """The rows written out, `[n, C·k + q]`."""
        table = self.values.new_zeros(len(self), self.num_blocks, self.values.shape[1])
        table[torch.arange(len(self), device=table.device), self.blocks] = self.values
        return torch.cat([table.flatten(1), self.shared], dim=1)

    def inner(self, other: "Inputs") -> Tensor:
        """The inner products `[n, n′]` with the `other` rows."""
        products = self.values @ other.values.T
        if self.num_blocks > 1:
            products.masked_fill_(self.blocks[:, None] != other.blocks, 0.0)
        return products.addmm_(self.shared, other.shared.T)

    @cached_property
    def members(self) -> Sequence[Tensor | slice]:
        """The rows of each block. Where those are in order already, taking them copies nothing."""
        sizes = torch.bincount(self.blocks, minlength=self.num_blocks).tolist()
        if (self.blocks.diff() >= 0).all():
            return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
        return list(self.blocks.argsort(stable=True).split(sizes))

    @cached_property
    def by_block(self) -> list[Tensor]:
        return [self.values[rows] for rows in self.members]

    def scaled(self, factors: Tensor) -> "Inputs":
        """Each row times its entry of `factors [n]`."""
        column = factors[:, None]
        return Inputs(self.values * column, self.blocks, self.num_blocks, self.shared * column)

    def times(self, weights: Tensor) -> Tensor:
        """x·w + g·u as `[n, ...]`, for `weights [C·k + q, ...]` or, without u, `[C·k, ...]`."""
        flat = weights.flatten(1)
        size = self.num_blocks * self.values.shape[1]
        result = self.shared[:, : len(flat) - size] @ flat[size:]
        per_block = flat[:size].unflatten(0, (self.num_blocks, -1))
        for rows, values, block in zip(self.members, self.by_block, per_block, strict=True):
            if isinstance(rows, slice):
                result[rows].addmm_(values, block)
            else:  # `index_add_` would sort the rows, in many small parallel steps.
                result.index_copy_(0, rows, result.index_select(0, rows).add_(values @ block))
        return result.view(len(result), *weights.shape[1:])

    def moments(self, columns: Tensor, weights: Tensor | None = None) -> Tensor:
        """XᵀWy of each block, `[C, k, K]`, for `columns [n, K]` and the rows' `weights [n]`."""
        parts = (columns[rows] for rows in self.members)
        if weights is not None:
            parts = (y * weights[rows, None] for y, rows in zip(parts, self.members, strict=True))
        return torch.stack([x.T @ y for x, y in zip(self.by_block, parts, strict=True)])

    def totals(self, cells: Tensor, count: int, weights: Tensor) -> Tensor:
        """`moments` `[C, k, count]` of the columns that mark each row's entry of `cells [n]`."""
        sums = self.values.new_zeros(self.num_blocks * count, self.values.shape[1])
        sums.index_add_(0, self.blocks * count + cells, self.values * weights[:, None])
        return sums.view(self.num_blocks, count, -1).mT


@dataclass(frozen=True, eq=False)
class Gram:
    """XᵀX of each block, `matrix [C, k, k]`, and X itself, `rows [C, r, k]`, while r < k."""

    matrix: Tensor
    rows: Tensor | None

    @classmethod
    def of(cls, inputs: Inputs) -> "Gram":
        blocks = inputs.by_block
        few = max(map(len, blocks)) < inputs.values.shape[1]
        rows = torch.nn.utils.rnn.pad_sequence(blocks, batch_first=True) if few else None
        return cls(torch.stack([values.T @ values for values in blocks]), rows)

    def __add__(self, other: "Gram") -> "Gram":
        rows = None
        if self.rows is not None and other.rows is not None:
            rows = torch.cat([self.rows, other.rows], dim=1)
            rows = rows if rows.shape[1] < rows.shape[2] else None
        return Gram(self.matrix + other.matrix, rows)

    def spectrum(self, root: Tensor) -> Spectrum:
        """The eigenvalues `[C, r]` of TᵀXᵀXT, and T times its eigenvectors, `[C, k, r]`.

        T is `root`, `[k, m]` or `[C, k, m]`. Directions that no row has may be left out.
        """
        if self.rows is None or self.rows.shape[1] >= root.shape[-1]:
            values, vectors = eigen(root.mT @ self.matrix @ root)
            return values, root @ vectors
        rows = self.rows @ root
        values, vectors = eigen(rows @ rows.mT)
        lengths = torch.where(values > 0, values.rsqrt(), 0.0)
        return values, root @ (rows.mT @ (vectors * lengths[:, None]))


def ridge_inverse(gram: Tensor, root: Tensor, ridge: float) -> Tensor:
    """T(TᵀGT + λI)⁻¹Tᵀ as `[..., k, k]`, which takes Xᵀy to a ridge fit in the basis `root`."""
    inner = root.T @ gram @ root
    inner.diagonal(dim1=-2, dim2=-1).add_(ridge)
    half = solve_triangular(torch.linalg.cholesky(inner), root.T, upper=False)
    return half.mT @ half  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class Moments:
    """The sufficient statistics of columns Z `[n, J, c]`, whose J outputs share one kernel.

    Attributes:
        cross: XᵀZ of each block, `[C, k, J, c]`.
        energy: ZᵀZ of each block, summed over the outputs, `[C, c, c]`.
        counts: `[C]`, how many rows were observed.
        log_jacobian: Of the outputs' scaling, if the rows were scaled to equal noise.
    """

    gram: Gram
    cross: Tensor
    energy: Tensor
    counts: Tensor
    log_jacobian: float = 0.0

    @classmethod
    def of(
        cls, inputs: Inputs, gram: Gram, columns: Tensor, observed: Tensor | None = None
    ) -> "Moments":
        """Rows where `observed [n]` is false count as showing no departure from the prior mean."""
        seen = columns.new_ones(len(columns)) if observed is None else observed.to(columns.dtype)
        columns = columns if observed is None else columns * seen[:, None, None]
        parts = [columns[rows] for rows in inputs.members]
        cross = [x.T @ part.flatten(1) for x, part in zip(inputs.by_block, parts, strict=True)]
        return cls(
            gram,
            torch.stack(cross).unflatten(2, columns.shape[1:]),
            torch.stack([part.flatten(0, 1).T @ part.flatten(0, 1) for part in parts]),
            torch.stack([seen[rows].sum() for rows in inputs.members]),
        )

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(*(value + getattr(other, name) for name, value in vars(self).items()))

    @classmethod
    def stack(cls, tasks: Sequence["Moments"]) -> "Moments":
        """Those of several tasks along a new first axis, for a `Regression` of each at once."""
        parts = ((each.gram.matrix, each.cross, each.energy, each.counts) for each in tasks)
        matrix, cross, energy, counts = map(torch.stack, zip(*parts, strict=True))
        return cls(Gram(matrix, None), cross, energy, counts)

    def __getitem__(self, columns: slice | list[int]) -> "Moments":
        energy = self.energy[:, columns][:, :, columns]
        return replace(self, cross=self.cross[..., columns], energy=energy)


class Regression:
    """The model above, for every column of `moments` as y, and for each of `scales [L]` as ρ.

    The spectrum and the moments may be stacked, with one task for each scale. `mean` and
    `shared_root` then take `slice(None)` as the scale, and their results have that axis too.

    Args:
        spectrum: From `Gram.spectrum`.
        moments: If there are shared inputs, J is 1 and they are the last q columns.
        noise: σ², `[C]`.
        shared: v, `[q]`.

    Attributes:
        quadratic: Zᵀ(K + σ²)⁻¹Z over the other columns, `[L, c − q, c − q]`, for the kernel K.
        log_determinant: J·log|K + σ²|, `[L]`.
    """

    def __init__(
        self,
        spectrum: Spectrum,
        moments: Moments,
        noise: Tensor,
        shared: Tensor,
        scales: Tensor,
    ) -> None:
        self.values, self.vectors = spectrum
        self._gram = moments.gram.matrix
        outputs, columns = moments.cross.shape[-2:]
        cross = (self.vectors.mT @ moments.cross.flatten(-2)).unflatten(-1, (outputs, columns))
        self._cross = flat = cross.flatten(-4, -2)  # [C·r·J, c]
        self._outputs = outputs
        self._size = size = columns - len(shared)
        signal = self.values * scales[:, None, None] / noise[:, None]
        self.gains = scales[:, None, None] / noise[:, None] / (1 + signal)  # [L, C, r]
        shares = (self.gains / noise[:, None]).flatten(1).repeat_interleave(outputs, dim=1)
        full = (moments.energy / noise[:, None, None]).sum(-3) - (flat.mT * shares[:, None]) @ flat
        self._deviations = (scales[:, None] * shared).sqrt()[:, :, None]
        precision = self._deviations * full[:, size:, size:] * self._deviations.mT
        precision.diagonal(dim1=1, dim2=2).add_(1.0)
        self._factor = torch.linalg.cholesky(precision)
        self._half = solve_triangular(
            self._factor, self._deviations * full[:, size:, :size], upper=False
        )
        self.quadratic = full[:, :size, :size] - self._half.mT @ self._half
        self.log_determinant = outputs * (signal.log1p().sum((1, 2)) + moments.counts @ noise.log())
        self.log_determinant += 2 * self._factor.diagonal(dim1=1, dim2=2).log().sum(1)

    def mean(self, scale: int | slice, mix: Tensor) -> Tensor:
        """The posterior mean `[C·k + q, J, K]` of the weights, for y = Z·`mix [c − q, K]`."""
        shared = solve_triangular(self._factor[scale].mT, self._half[scale] @ mix, upper=True)
        shared = self._deviations[scale] * shared
        mix = torch.cat([mix.expand(*shared.shape[:-2], -1, -1), -shared], dim=-2)
        return self._stack_weights(scale, self._cross @ mix, shared)

    def shared_root(self, scale: int | slice) -> Tensor:
        """A root `[C·k + q, J, q]` of the part of the posterior covariance that is due to u."""
        deviations = self._deviations[scale][..., 0].diag_embed()
        root = solve_triangular(self._factor[scale], deviations, upper=False).mT
        return self._stack_weights(scale, self._cross[..., self._size :] @ -root, root)

    def narrowed(self, scale: int, draws: Tensor) -> Tensor:
        """Draws `[C, k, K]` of w from its prior, as draws from its centred posterior given u.

        Along an eigenvector, the posterior keeps the share √(1 − λ·gain) of a draw.
        """
        gains = self.gains[scale]
        shrink = gains / (1 + (1 - self.values * gains).clamp(min=0).sqrt())
        return draws - self.vectors @ (shrink[:, :, None] * (self.vectors.mT @ self._gram @ draws))

    def _stack_weights(self, scale: int | slice, left: Tensor, shared: Tensor) -> Tensor:
        """All weights, from u as `shared [q, K]` and the moments `[C·r·J, K]` of what it leaves."""
        shape = (self._outputs, left.shape[-1])
        left = self.gains[scale][..., None] * left.view(*self.values.shape, shape[0] * shape[1])
        per_block = (self.vectors @ left).flatten(-3, -2).unflatten(-1, shape)
        shared = shared[..., None, :].expand(*shared.shape[:-1], *shape)
        return torch.cat([per_block, shared], dim=-3)
