"""Multilayer perceptrons, their initial weights, and their learning rates."""

import math
from itertools import pairwise

import torch
from torch import nn


def mlp(inputs: int, width: int, depth: int, outputs: int, norm: bool = False) -> nn.Sequential:
    """`depth` hidden layers of ReLUs. `norm` normalises the first, which limits extrapolation.

    It leaves the global generator as it was, so that loading a checkpoint changes no later draw.
    """
    network = nn.Sequential()
    with torch.random.fork_rng(devices=[]):
        for layer, sizes in enumerate(pairwise([inputs, *[width] * depth])):
            network.append(nn.Linear(*sizes))
            if norm and layer == 0:
                network.append(nn.LayerNorm(width, elementwise_affine=False))
            network.append(nn.ReLU(inplace=True))
        return network.append(nn.Linear(width if depth else inputs, outputs))


@torch.no_grad()
def initialize(*networks: nn.Module) -> None:
    """Draw the weights of equally shaped `networks` from U(±1/√fan-in), by the global generator."""
    layers = [[each for each in net.modules() if isinstance(each, nn.Linear)] for net in networks]
    for name in ("weight", "bias"):
        for members in zip(*layers, strict=True):
            for layer in members:
                parameter = getattr(layer, name).t()
                parameter.copy_((2 * torch.rand(parameter.shape) - 1) / layer.in_features**0.5)


def one_cycle(
    optimizer: torch.optim.Optimizer, updates: int, warmup: int
) -> torch.optim.lr_scheduler.LRScheduler:
    """A linear warm-up, and a cosine decay over so many `updates`."""

    def lr_scale(update: int) -> float:
        return min((update + 1) / warmup, 1) * (1 + math.cos(math.pi * update / updates)) / 2

    return torch.optim.lr_scheduler.LambdaLR(optimizer, lr_scale)
