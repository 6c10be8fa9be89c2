"""Section 7.1's grid world, whose observations hide the position among noise."""

from typing import Any

import torch
from torch import Tensor

from mtrl.core.errors import check_float, check_int, check_memory
from mtrl.core.seeding import stream
from mtrl.core.simulator import Spec, States
from mtrl.envs.maze import MOVES, MazeFamily
from mtrl.representations.linear import Linear


class NoisyGrid(MazeFamily):
    """Maze tasks observed as a one-hot cell followed by Gaussian noise.

    This is the maze of the paper's section 7.1, which gives neither the map nor the noise. Episodes
    start on a random cell and end at the destination, and with probability p a move is a random
    one. `cell_noise`, `unseen_destinations` and `permute_target` make transfer harder.

    Args:
        observation_dim: The size of an observation. The input ξ has four times as many numbers.
        noise: σ′, the standard deviation of the coordinates that carry no information.
        cell_noise: The standard deviation of noise on the one-hot coordinates themselves.
        seed: Decides the tasks and the bases.
        **tasks: `num_sources`, `num_targets`, `device`, and the other keys of `env=noisy_grid`.

    Example:
        >>> NoisyGrid(num_sources=5, num_targets=1).spec.observation_shape
        (100,)
    """

    def __init__(
        self,
        *,
        horizon: int = 10,
        discount: float = 1.0,
        observation_dim: int = 100,
        noise: float = 0.1,
        cell_noise: float = 0.0,
        seed: int = 0,
        **tasks: Any,
    ) -> None:
        super().__init__(seed=seed, **tasks)
        check_int("env.observation_dim", observation_dim, self.num_states)
        check_memory("The input's covariance", 8 * observation_dim**2, "Lower env.observation_dim.")
        self.spec = Spec((observation_dim,), len(MOVES), horizon, discount, standardize=False)
        self._seed = seed
        self._noise = torch.full(
            (observation_dim,), check_float("env.noise", noise), device=self.device
        )
        self._noise[: self.num_states] = check_float("env.cell_noise", cell_noise)
        self.noisy = bool(self._noise.any())

    def observe(
        self, hidden: Tensor, level: int, generator: torch.Generator, unseen: bool = False
    ) -> Tensor:
        shape = (len(hidden), len(self._noise))
        observations = torch.randn(shape, generator=generator, device=self.device).mul_(self._noise)
        observations[torch.arange(len(hidden), device=self.device), hidden] += 1.0
        return observations

    def basis(self, name: str, level: int) -> States:
        """Section 7.4's bases: as many fixed observations as one has dimensions.

        `balanced` takes the cells in rotation. `unbalanced` has one observation at each cell and
        all the others at the first.
        """
        self._check_basis(name, "balanced", "unbalanced")
        slots = torch.arange(len(self._noise), device=self.device)
        hidden = slots % self.num_states
        if name == "unbalanced":
            hidden[self.num_states :] = 0
        generator = stream(self._seed, "basis", name, device=self.device)
        return States(hidden, self.observe(hidden, level, generator))

    def true_features(self) -> Linear:
        return Linear.from_basis(torch.eye(len(self._noise), self.num_states))
