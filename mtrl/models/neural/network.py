"""A small perceptron that is only its tensors, so that it is cheap to call, copy and store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True, eq=False)
class Network:
    """Layers of ReLUs, and a linear one. With `members`, every tensor has that leading axis.

    Attributes:
        weights: `[inputs, outputs]` for each layer, and `biases [1, outputs]`.
        normalised: Whether the first layer is normalised, which limits extrapolation.
    """

    weights: Sequence[Tensor]
    biases: Sequence[Tensor]
    normalised: bool = False

    @classmethod
    def drawn(
        cls, widths: Sequence[int], like: Tensor, members: int = 0, normalised: bool = False
    ) -> "Network":
        """Initialised as `nn.Linear` is, from the global generator, on the device of `like`."""

        def uniform(inputs: int, *shape: int) -> Tensor:
            values = torch.rand(*[members] * bool(members), *shape)
            return torch.div(2 * values - 1, inputs**0.5).to(like.device)

        weights = [uniform(a, a, b) for a, b in pairwise(widths)]
        return cls(weights, [uniform(a, 1, b) for a, b in pairwise(widths)], normalised)

    def __call__(self, inputs: Tensor) -> Tensor:
        """`[B, inputs]` to `[B, outputs]`, or to `[members, B, outputs]`."""
        affine: Callable[..., Tensor] = torch.addmm
        if self.weights[0].ndim == 3:
            affine, inputs = torch.baddbmm, inputs.expand(len(self.weights[0]), -1, -1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            inputs = affine(bias, inputs.relu_() if layer else inputs, weight)
            if self.normalised and not layer:
                inputs = functional.layer_norm(inputs, inputs.shape[-1:])
        return inputs

    def parameters(self) -> list[Tensor]:
        return [*self.weights, *self.biases]

    def trainable(self) -> "Network":
        """A copy that gathers gradients."""
        weights, biases = (
            [each.detach().clone().requires_grad_() for each in tensors]
            for tensors in (self.weights, self.biases)
        )
        return Network(weights, biases, self.normalised)

    def detached(self) -> "Network":
        """A view that gathers none."""
        weights, biases = ([t.detach() for t in each] for each in (self.weights, self.biases))
        return Network(weights, biases, self.normalised)
