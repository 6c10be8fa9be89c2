"""A representation of your own. From this folder:

mtrl representation=custom representation._target_=custom_module.Gated +representation.width=32
"""

import math

import torch
from torch import nn


class Gated(nn.Module):
    """An encoder that can shut out each of its inputs. It gets one block of features per action.

    `observation_shape`, `num_actions` and `dim` are passed if the constructor names them.
    """

    def __init__(self, observation_shape, num_actions, dim, width=64):
        super().__init__()
        size = math.prod(observation_shape)
        self.gates = nn.Parameter(torch.zeros(size))
        self.layers = nn.Sequential(
            nn.Linear(size, width), nn.SiLU(), nn.Linear(width, dim // num_actions)
        )

    def forward(self, observations):
        """Observations `[B, ...]` to features `[B, dim / A]`."""
        return self.layers(observations.flatten(1) * self.gates.sigmoid())
