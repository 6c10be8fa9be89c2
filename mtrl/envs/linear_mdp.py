"""Random linear MDPs (section 3.2) that share one known representation."""

import hashlib

import numpy as np
import torch

from mtrl.core.errors import InputError, check_float, check_int, check_memory
from mtrl.core.seeding import derive_seed
from mtrl.core.simulator import Spec, States, Tables
from mtrl.envs.finite import FiniteSimulator
from mtrl.envs.task_draws import task_streams
from mtrl.representations.linear import Linear

# How many states each factor can lead to.
_SUCCESSORS = 4


class LinearMDP(FiniteSimulator):
    """Tasks with P(·|s, a) = ⟨φ(s, a), ψ(·)⟩ and r(s, a) = ⟨φ(s, a), θ⟩, over one-hot states.

    φ(s, a) is a distribution over d factors. Each pair leans on its state's home factor, and on a
    factor of its own. A task gives every factor a reward in [0, 1] and a few successor states
    that share a random home. So the action that pays most now may lead to poor states.

    The tasks meet the paper's assumptions: κ is between d and 2d under uniform sampling, and the
    heads are diverse. Diversity falls as H grows, since values share a growing part, and when d
    exceeds the number of states. With d of 1 or 2, the myopic policy is nearly optimal.

    Args:
        seed: Decides the features and the tasks.
        input_dim: D, the number of state-action pairs. A multiple of `num_actions`.
        num_actions: A.
        dim: d, at most D.
        reward_noise: σ. Rewards get noise that is uniform in [−σ, σ].
        imbalance: The `unbalanced` basis is this many times as long as the `balanced` one, and
            fills the extra room with the first state. κ grows by at most this factor.

    Attributes:
        features: φ, `[S, A, d]`, float64. `true_features` spans the same functions.

    Example:
        >>> LinearMDP(input_dim=200, dim=8).true_features().basis.shape
        torch.Size([4, 50, 8])
    """

    def __init__(
        self,
        num_sources: int = 50,
        num_targets: int = 10,
        *,
        seed: int = 0,
        horizon: int = 5,
        discount: float = 1.0,
        input_dim: int = 100,
        num_actions: int = 4,
        dim: int = 5,
        reward_noise: float = 0.1,
        imbalance: int = 5,
        device: torch.device | str = "cpu",
    ) -> None:
        if check_int("env.input_dim", input_dim) % check_int("env.num_actions", num_actions):
            raise InputError(
                f"env.input_dim is {input_dim}; it counts state-action pairs, so it must be a "
                f"multiple of env.num_actions, which is {num_actions}."
            )
        check_int("env.dim", dim, maximum=input_dim)
        self.device = torch.device(device)
        self.num_states = size = input_dim // num_actions
        self.spec = Spec((size,), num_actions, horizon, discount, standardize=False)
        self.reward_noise = check_float("env.reward_noise", reward_noise)
        self._imbalance = check_int("env.imbalance", imbalance)
        check_memory(
            "The bases and tables",
            4 * imbalance * size**2 + 16 * _SUCCESSORS * input_dim * dim,
            "Lower env.input_dim, env.dim or env.imbalance.",
        )

        rng = np.random.default_rng(derive_seed(seed, "features"))
        features = _draw_features(rng, size, num_actions, dim)
        self.features = torch.tensor(features, device=self.device)
        self._features_digest = hashlib.blake2b(features.tobytes(), digest_size=12)
        self._probabilities = self.features.repeat_interleave(_SUCCESSORS, dim=2) / _SUCCESSORS
        self._initial = torch.full((size,), 1 / size, dtype=torch.float64, device=self.device)

        streams = task_streams(seed, num_sources, num_targets, 16 * dim * (1 + _SUCCESSORS))
        self.num_tasks = len(streams)
        # Rewards near 0 and 1 spread the heads further than uniform ones would.
        rewards = np.stack([rng.beta(0.5, 0.5, dim) for rng in streams])
        successors = np.stack([_draw_successors(rng, size, dim) for rng in streams])
        self._rewards = torch.tensor(rewards, device=self.device)
        self._successors = torch.tensor(successors, device=self.device)

    def tables(self, task: int, level: int) -> Tables:
        """Views, which take no memory: an outcome is a factor and one of its successors."""
        shape = self._probabilities.shape
        return Tables(
            probabilities=self._probabilities,
            next_states=self._successors[task].flatten().expand(shape),
            rewards=(self.features @ self._rewards[task])[..., None].expand(shape),
            terminated=torch.zeros((), dtype=torch.bool, device=self.device).expand(shape),
            initial=self._initial,
        )

    def task_id(self, task: int) -> str:
        # Hashing the tables would expand them, which takes seconds for a large family.
        digest = self._features_digest.copy()
        for parameters in (self._rewards, self._successors):
            digest.update(parameters[task].cpu().numpy().tobytes())
        return digest.hexdigest()

    def basis(self, name: str, level: int) -> States:
        """`balanced` has each state once. `unbalanced` adds many copies of the first."""
        self._check_basis(name, "balanced", "unbalanced")
        balanced = super().basis("balanced", level)
        if name == "balanced":
            return balanced
        slots = torch.arange(self._imbalance * self.num_states, device=self.device)
        return balanced[slots.where(slots < self.num_states, 0)]

    def true_features(self) -> Linear:
        return Linear.from_basis(self.features.transpose(0, 1).cpu())


def _draw_features(rng: np.random.Generator, size: int, num_actions: int, dim: int) -> np.ndarray:
    """φ `[S, A, d]` = 0.75·the state's home + 0.2·the pair's factor + 0.05·a Dirichlet draw.

    The home weighs most, so that where an action leads matters as much as what it pays. The draw
    makes all pairs differ. Factors and homes go in rotation, so that none is rare.
    """
    factors = np.eye(dim)
    pair = factors[rng.permutation(size * num_actions).reshape(size, num_actions) % dim]
    home = factors[np.arange(size)[:, None] % dim]
    random = rng.dirichlet(np.ones(dim), (size, num_actions))
    return np.asarray(0.75 * home + 0.2 * pair + 0.05 * random)


def _draw_successors(rng: np.random.Generator, size: int, dim: int) -> np.ndarray:
    """The support of ψ, `[d, 4]`. The states with home k are k, k + d, k + 2d and so on."""
    homes = rng.permutation(dim)[:, None] % size
    residents = (size - 1 - homes) // dim + 1
    return homes + dim * rng.integers(residents, size=(dim, _SUCCESSORS))
