"""The combination lock (Zhang et al., ICML 2022; Agarwal et al., COLT 2023)."""

import numpy as np
import torch
from scipy.linalg import hadamard
from torch import Tensor

from mtrl.core.errors import check_float, check_int, check_memory
from mtrl.core.simulator import MAX_HORIZON, Spec, Tables
from mtrl.envs.finite import FiniteSimulator
from mtrl.envs.task_draws import check_held_out, task_streams
from mtrl.representations.linear import Linear

_GOOD_STATES = 2
_DEAD = 2
_CONSOLATION = 0.1


class CombinationLock(FiniteSimulator):
    """Locks that open after H correct actions in a row, which pays 1. Undiscounted, V* is 1.

    Each level has two good states and a dead one, which is never left. A good state's one correct
    action leads to either good state. Any other leads to the dead state, and pays 0.1 half of the
    time. An observation is the one-hot state and the one-hot level, plus noise, padded with zeros
    to a power of two and multiplied by the unnormalised Hadamard matrix.

    The lock is that of Zhang et al. (2022) and Agarwal et al. (2023). The sources share no levels,
    so the forecast and the bound, which hold sources out, are far too high, and an optimal policy
    can be called `poor`. Transfer needs a network with a bottleneck, which `representation=auto`
    finds. `representation=mlp representation.dim=40 trainer.next_sweeps=1` skips that search.

    Args:
        horizon: H, at least 2.
        num_actions: A.
        noise: The standard deviation of the noise, before the mixing.
        donors: At each level a target copies the correct actions of one of the first `donors`
            sources. With fewer sources than that, it has levels that no source shares.

    Attributes:
        combinations: `[tasks, H, 2]`, the correct action of each good state.

    Example:
        >>> CombinationLock(horizon=25).spec.observation_shape
        (32,)
    """

    num_states = _GOOD_STATES + 1

    def __init__(
        self,
        num_sources: int = 5,
        num_targets: int = 10,
        *,
        seed: int = 0,
        horizon: int = 25,
        discount: float = 1.0,
        num_actions: int = 10,
        noise: float = 0.1,
        donors: int = 5,
        device: torch.device | str = "cpu",
    ) -> None:
        check_int("env.horizon", horizon, 2, MAX_HORIZON)
        check_int("env.num_actions", num_actions, 2)
        check_int("env.donors", donors, 2)
        self.device = torch.device(device)
        self._noise = check_float("env.noise", noise)
        self.noisy = self._noise > 0
        # The last step enters level H + 1, which needs a coordinate too.
        coordinates = self.num_states + horizon + 1
        size = 1 << (coordinates - 1).bit_length()
        self.spec = Spec(
            (size,), num_actions, horizon, discount, level_dependent=True, standardize=False
        )
        check_memory("The Hadamard matrix", 8 * size**2, "Lower env.horizon.")
        self._mixing = torch.tensor(hadamard(size, np.float32)[:coordinates], device=self.device)

        def draw(rng: np.random.Generator) -> np.ndarray:
            return rng.integers(num_actions, size=(horizon, _GOOD_STATES))

        streams = task_streams(seed, num_sources, num_targets, 32 * horizon)
        pool = np.stack([draw(rng) for rng in task_streams(seed, donors, 0, 32 * horizon)])
        sources = [draw(rng) for rng in streams[:num_sources]]
        targets = [_splice(rng, pool) for rng in streams[num_sources:]]
        self.combinations = torch.tensor(np.stack(sources + targets), device=self.device)
        self.num_tasks = len(streams)
        check_held_out(self, num_sources, "Raise env.horizon or env.num_actions.")

    def tables(self, task: int, level: int) -> Tables:
        shape = (self.num_states, self.spec.num_actions, _GOOD_STATES)
        good = torch.arange(_GOOD_STATES, device=self.device)
        correct = (good, self.combinations[task, level - 1])
        next_states = torch.full(shape, _DEAD, device=self.device)
        next_states[correct] = good
        rewards = torch.zeros(shape, dtype=torch.float64, device=self.device)
        rewards[good, :, 0] = _CONSOLATION
        rewards[correct] = float(level == self.spec.horizon)
        return Tables(
            probabilities=torch.full_like(rewards, 0.5),
            next_states=next_states,
            rewards=rewards,
            terminated=torch.zeros_like(rewards, dtype=torch.bool),
            initial=rewards.new_tensor([0.5, 0.5, 0.0]),
        )

    def observe(
        self, hidden: Tensor, level: int, generator: torch.Generator, unseen: bool = False
    ) -> Tensor:
        shape = (len(hidden), len(self._mixing))
        code = self._noise * torch.randn(shape, generator=generator, device=self.device)
        code[torch.arange(len(hidden), device=self.device), hidden] += 1.0
        code[:, self.num_states + level - 1] += 1.0
        return code @ self._mixing

    def true_features(self) -> Linear:
        """The three state coordinates, unmixed. They keep their noise."""
        return Linear.from_basis(self._mixing[: self.num_states].T.cpu())


def _splice(rng: np.random.Generator, pool: np.ndarray) -> np.ndarray:
    """A combination `[H, 2]` whose levels come from at least two locks of `pool [donors, H, 2]`."""
    donors, horizon, _ = pool.shape
    while True:
        picks = rng.integers(donors, size=horizon)
        if picks.min() < picks.max():
            return np.asarray(pool[picks, np.arange(horizon)])
