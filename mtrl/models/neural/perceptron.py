"""Backpropagation through an `mlp`, without autograd.

At the sizes of an actor or a critic, recording and replaying a graph takes as long as the matrix
products do. The learners of values therefore give their losses' gradients in closed form.
"""

import torch
from torch import Tensor, nn

_aten = torch.ops.aten


class Perceptron:
    """Computes what a `network` from `mlp` does. It shares that network's weights.

    Attributes:
        parameters: For an optimiser. `backward` sets their gradients, and not the network's.
    """

    def __init__(self, network: nn.Sequential) -> None:
        layers = [each for each in network if isinstance(each, nn.Linear)]
        self._layers = [(each.weight.detach(), each.bias.detach()) for each in layers]
        self._transposed = [weight.T for weight, _ in self._layers]
        self.parameters = [each for layer in self._layers for each in layer]
        self._norm = next((each for each in network if isinstance(each, nn.LayerNorm)), None)
        # A LayerNorm is quicker with gains than without.
        self._gains = torch.ones_like(self._layers[0][1])
        self._inputs: list[Tensor] = []
        self._before_norm: tuple[Tensor, ...] = ()

    def __call__(self, inputs: Tensor) -> Tensor:
        """`[B, outputs]`. What `backward` needs is kept until the next call."""
        self._inputs, values = [], inputs.detach()
        for layer, (_, bias) in enumerate(self._layers):
            if layer == 1 and self._norm:
                normed, *moments = torch.native_layer_norm(
                    values, self._gains.shape, self._gains, None, self._norm.eps
                )
                self._before_norm, values = (values, *moments), normed
            self._inputs.append(values.relu_() if layer else values)
            values = torch.addmm(bias, values, self._transposed[layer])
        return values

    def backward(self, gradient: Tensor, learn: bool = True, inputs: slice = slice(0)) -> Tensor:
        """The gradient of these columns of the last call's `inputs`, from that of its outputs.

        The `parameters` get theirs only if they are to `learn`.
        """
        for layer, (weight, bias) in reversed([*enumerate(self._layers)]):
            if learn:
                weight.grad, bias.grad = gradient.T @ self._inputs[layer], gradient.sum(0)
            if layer:
                gradient = _aten.threshold_backward(gradient @ weight, self._inputs[layer], 0)
            if layer == 1 and self._norm:
                values, *moments = self._before_norm
                gradient = _aten.native_layer_norm_backward(
                    gradient, values, self._gains.shape, *moments, None, None, (True, False, False)
                )[0]
        return gradient @ weight[:, inputs]
