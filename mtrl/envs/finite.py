"""The generative model of any family that is given by tables over hidden states."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from mtrl.core.errors import InputError
from mtrl.core.simulator import Simulator, States, Step, Tables
from mtrl.linalg.sampling import multinomial

# How many fresh observations, over all hidden states, give `aggregate` its moments of V.
_POOL_SIZE = 40_000


class FiniteSimulator(Simulator):
    """A simulator over `num_states` hidden states, whose handles are their numbers.

    A subclass defines `tables`, on `self.device`, and `observe` unless observations are one-hot.

    Attributes:
        noisy: Whether a hidden state has more than one observation.
        reward_noise: σ. Rewards get noise that is uniform in [−σ, σ].
    """

    num_states: int
    noisy: bool = False
    reward_noise: float = 0.0

    @abstractmethod
    def tables(self, task: int, level: int) -> Tables:
        """The exact model. It is asked for at every call, so cache it if it is slow to build."""

    def observe(
        self, hidden: Tensor, level: int, generator: torch.Generator, unseen: bool = False
    ) -> Tensor:
        """Observations `[B, ...]` of `hidden [B]`. `unseen` asks for held-out ones."""
        observations = torch.zeros(len(hidden), self.num_states, device=self.device)
        return observations.scatter_(1, hidden[:, None], 1.0)

    def states(self, count: int, level: int, generator: torch.Generator) -> States:
        hidden = torch.randint(self.num_states, (count,), generator=generator, device=self.device)
        return States(hidden, self.observe(hidden, level, generator))

    def starts(self, task: int, count: int, generator: torch.Generator) -> States:
        hidden = torch.multinomial(self.tables(task, 1).initial, count, True, generator=generator)
        return States(hidden, self.observe(hidden, 1, generator))

    def all_states(self, level: int) -> States | None:
        if self.noisy:
            return None
        hidden = torch.arange(self.num_states, device=self.device)
        return States(hidden, self.observe(hidden, level, torch.Generator(self.device)))

    def basis(self, name: str, level: int) -> States:
        """`balanced` has each state once. Noisy observations have no such basis."""
        states = self.all_states(level)
        if states is None:
            return super().basis(name, level)
        self._check_basis(name, "balanced")
        return states

    def task_id(self, task: int) -> str:
        digest = hashlib.blake2b(digest_size=12)
        for level in self.spec.stages:
            tables = self.tables(task, level)
            for name in ("probabilities", "next_states", "rewards", "terminated"):
                # float32 hides the last bits, which differ between devices.
                digest.update(getattr(tables, name).float().cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()

    def step(
        self, task: int, handles: Tensor, actions: Tensor, level: int, generator: torch.Generator
    ) -> Step:
        tables = self.tables(task, level)
        chances = tables.probabilities[handles, actions].cumsum(1)
        draws = self._uniform(len(handles), generator)[:, None] * chances[:, -1:]
        outcome = (handles, actions, torch.searchsorted(chances, draws, right=True)[:, 0])
        rewards = tables.rewards[outcome]
        if self.reward_noise:
            rewards = rewards + self.reward_noise * (2 * self._uniform(len(handles), generator) - 1)
        hidden = tables.next_states[outcome]
        entered = States(hidden, self.observe(hidden, level + 1, generator))
        return Step(rewards, entered, tables.terminated[outcome])

    def aggregate(
        self,
        tasks: Sequence[int],
        handles: Sequence[Tensor],
        actions: Sequence[Tensor],
        counts: Sequence[Tensor],
        value: Callable[[Tensor], Tensor] | None,
        level: int,
        generators: Sequence[torch.Generator],
        shared_generator: torch.Generator,
    ) -> list[Tensor]:
        """See `Aggregates`. The outcomes of a pair's queries are one exact multinomial draw.

        The one approximation: the noise that is left given those outcomes (of observations, as it
        shows in V, and of rewards) is summed as a Gaussian with the right mean and variance. The
        moments of V come from a pool of fresh observations.
        """
        means, variances = self._value_moments(value, len(tasks), level + 1, shared_generator)
        sums = []
        for row, (task, generator) in enumerate(zip(tasks, generators, strict=True)):
            tables = self.tables(task, level)
            pair = (handles[row], actions[row])
            outcomes = multinomial(counts[row], tables.probabilities[pair], generator)
            entered = tables.next_states[pair]
            weight = self.spec.discount * (~tables.terminated[pair]).double()
            mean = tables.rewards[pair] + weight * means[row, entered]
            variance = weight**2 * variances[row, entered] + self.reward_noise**2 / 3
            spread = (outcomes * variance).sum(1).sqrt()
            sums.append(torch.normal((outcomes * mean).sum(1), spread, generator=generator))
        return sums

    def _check_basis(self, name: str, *known: str) -> None:
        if name not in known:
            raise InputError(
                f"The sampler's basis is {name!r}, but {type(self).__name__} has no such basis. "
                f"Use {' or '.join(known)}, or a sampler that needs none, such as uniform."
            )

    def _value_moments(
        self,
        value: Callable[[Tensor], Tensor] | None,
        num_tasks: int,
        level: int,
        generator: torch.Generator,
    ) -> tuple[Tensor, Tensor]:
        """The mean and the variance of V in each hidden state, both `[T, S]`."""
        if value is None:
            zeros = torch.zeros(num_tasks, self.num_states, dtype=torch.float64, device=self.device)
            return zeros, zeros
        repeats = max(_POOL_SIZE // self.num_states, 64) if self.noisy else 1
        hidden = torch.arange(self.num_states, device=self.device).repeat_interleave(repeats)
        values = value(self.observe(hidden, level, generator)).unflatten(1, (-1, repeats))
        return values.mean(2), values.var(2, correction=0)

    def _uniform(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.rand(count, generator=generator, dtype=torch.float64, device=self.device)
