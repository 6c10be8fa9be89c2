"""Section 5's class: φ(s, a) = Bᵀξ(s, a), where ξ puts the observation into the action's block."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mtrl.core.errors import InputError, check_flag, check_int


def uses_blocks(blocks: bool | str, dim: int, num_actions: int) -> bool:
    """Whether d features are one encoding of size d / A, placed in the action's block."""
    check_int("representation.dim", dim)
    if blocks == "auto":
        return dim % num_actions == 0
    if check_flag("representation.blocks", blocks) and dim % num_actions:
        raise InputError(
            f"representation.dim is {dim}; with representation.blocks=true it must be a multiple "
            f"of the {num_actions} actions."
        )
    return bool(blocks)


class RawInput(nn.Module):
    """ξ itself: observations `[B, ...]` flattened to `[B, n]`, with a final 1 if `intercept`."""

    def __init__(self, intercept: bool = False) -> None:
        super().__init__()
        self.intercept = intercept

    def forward(self, observations: Tensor) -> Tensor:
        flat = observations.flatten(1)
        return nn.functional.pad(flat, (0, 1), value=1.0) if self.intercept else flat


class Linear(nn.Module):
    """A linear map with orthonormal columns, which never builds ξ.

    With `blocks`, B repeats one matrix `basis [n, d / A]` for each action, and the output is
    `[B, d / A]`. Otherwise `basis [A, n, d]` is B itself, and the output is `[B, A, d]`.

    Args:
        observation_shape: The shape of one observation, of n numbers. The paper's D is A·n.
        num_actions: A.
        dim: d.
        blocks: True, False, or "auto" for blocks whenever A divides d.
        intercept: Append a 1 to each observation.

    Example:
        >>> Linear((100,), num_actions=4, dim=76, blocks=False)(torch.zeros(5, 100)).shape
        torch.Size([5, 4, 76])
    """

    def __init__(
        self,
        observation_shape: Sequence[int],
        num_actions: int,
        dim: int,
        blocks: bool | str = "auto",
        intercept: bool = False,
    ) -> None:
        super().__init__()
        self.inputs = RawInput(intercept)
        size = math.prod(observation_shape) + intercept
        tied = uses_blocks(blocks, dim, num_actions)
        if dim > num_actions * size:
            raise InputError(
                f"representation.dim is {dim}; linear features allow at most D = "
                f"{num_actions * size}, the size of the input."
            )
        shape = (size, dim // num_actions) if tied else (num_actions, size, dim)
        self.basis = nn.Parameter(_orthonormal(torch.randn(shape)))

    @classmethod
    def from_basis(cls, basis: Tensor, intercept: bool = False) -> "Linear":
        """The module that spans the columns of `basis`, `[n, k]` or `[A, n, d]`."""
        module = cls.__new__(cls)
        nn.Module.__init__(module)
        module.inputs = RawInput(intercept)
        module.basis = nn.Parameter(_orthonormal(basis))
        return module

    @property
    def blocks(self) -> bool:
        return self.basis.ndim == 2

    def matrix(self, num_actions: int) -> Tensor:
        """The paper's B, `[D, d]`, in float64."""
        basis = self.basis.detach().double()
        return torch.block_diag(*[basis] * num_actions) if self.blocks else basis.flatten(0, 1)

    def forward(self, observations: Tensor) -> Tensor:
        inputs: Tensor = self.inputs(observations)
        if self.blocks:
            return inputs @ self.basis
        return torch.einsum("bn,and->bad", inputs, self.basis)


def _orthonormal(basis: Tensor) -> Tensor:
    """Gram-Schmidt on the last axis, so that columns that are already orthonormal stay."""
    q, r = torch.linalg.qr(basis.detach().double().flatten(0, -2))
    signs = torch.where(r.diagonal() < 0, -1.0, 1.0)
    return (q * signs).reshape(basis.shape).float().contiguous()  # type: ignore[no-any-return]
