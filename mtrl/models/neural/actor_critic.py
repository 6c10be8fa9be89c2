"""A policy and its Q-function, conditioned on the task's code, and their training by SAC."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from mtrl.core.errors import DivergenceError
from mtrl.core.simulator import Spec
from mtrl.models.neural.network import Network

BATCH = 256
_WIDTH, _RATE, _TRACKING = 128, 1e-3, 0.03
# The critic takes so many steps for each of the actor and of the target.
_DELAY = 2


def discount_of(spec: Spec) -> float:
    """The γ of training, which looks a fifth of an episode ahead, but 20 to 200 steps."""
    return min(spec.discount, 1 - 1 / min(max(spec.horizon / 5, 20), 200))


@dataclass(frozen=True, eq=False)
class ActorCritic:
    """Both networks take situations `[B, n + K]`, each a state and a task's code.

    Attributes:
        actor: Gives the mean and the log deviation of an action, before it is squashed.
        critic: Has two members, which give Q·√(1 − γ) of a situation and an action.
        temperature: The logarithm of the entropy's weight.
    """

    actor: Network
    critic: Network
    discount: float
    temperature: float = math.log(0.05)

    @classmethod
    def untrained(cls, inputs: int, actions: int, discount: float, like: Tensor) -> "ActorCritic":
        actor = Network.drawn([inputs, _WIDTH, _WIDTH, 2 * actions], like)
        critic = Network.drawn([inputs + actions, _WIDTH, _WIDTH, 1], like, 2, normalised=True)
        return cls(actor, critic, discount)

    def act(self, situations: Tensor) -> Tensor:
        """The most likely actions `[B, m]`."""
        return self.actor(situations).chunk(2, 1)[0].tanh()

    def sample(self, situations: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Actions `[B, m]` and their log densities `[B]`, from standard normal `noise`."""
        means, logs = self.actor(situations).chunk(2, 1)
        logs, noise = 3 * logs.tanh() - 2, torch.randn_like(means) if noise is None else noise
        raw = torch.addcmul(means, logs.exp(), noise)
        squeeze = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
        density = -(logs + squeeze + (noise.square() + math.log(2 * math.pi)) / 2)
        return raw.tanh(), density.sum(1)

    def values(self, situations: Tensor) -> Tensor:
        """V `[B]`, in the model's unit of reward."""
        q_values = self.critic(torch.cat([situations, self.act(situations)], 1))
        return q_values.mean(0)[:, 0] / math.sqrt(1 - self.discount)


@dataclass(frozen=True, eq=False)
class Lessons:
    """Transitions as a pilot sees them.

    Attributes:
        rewards: `[B]`, with all that follows a termination.
        goes_on: `[B]`, the probability that the step did not terminate.
    """

    situations: Tensor
    actions: Tensor
    rewards: Tensor
    following: Tensor
    goes_on: Tensor

    def batches(self) -> list["Lessons"]:
        columns = (column.split(BATCH) for column in vars(self).values())
        return [Lessons(*each) for each in zip(*columns, strict=True)]


class SoftActorCritic:
    """Trains a copy of a `pilot` (Haarnoja et al., 2018).

    The entropy stays out of the backup, so Q is a value that a planner can add to rewards.

    Args:
        imitation: The weight of a pull toward the data's actions, for data that cannot grow.

    Attributes:
        pace: The share of the full learning rate that is used.
    """

    def __init__(self, pilot: ActorCritic, imitation: float = 0.0) -> None:
        self._pilot = ActorCritic(pilot.actor.trainable(), pilot.critic.trainable(), pilot.discount)
        self._critic, self._target = (
            self._pilot.critic.detached(),
            pilot.critic.trainable().detached(),
        )
        self._temperature, self._imitation, self._updates = pilot.temperature, imitation, 0
        self._optimizers = [
            torch.optim.Adam(each.parameters(), _RATE, fused=True)
            for each in (self._pilot.critic, self._pilot.actor)
        ]
        self.loss, self.pace = 0.0, 1.0

    @property
    def pilot(self) -> ActorCritic:
        """A view of the present one, which further updates change."""
        if not math.isfinite(self.loss):
            raise DivergenceError("The policy's training diverged.")
        actor, discount = self._pilot.actor.detached(), self._pilot.discount
        return ActorCritic(actor, self._critic, discount, self._temperature)

    def update(self, batch: Lessons) -> None:
        """One step of the critic and, when it is due, of the actor, its entropy and the target."""
        pilot, self._updates = self._pilot, self._updates + 1
        with torch.no_grad():
            ahead = self._target(torch.cat([batch.following, pilot.sample(batch.following)[0]], 1))
            labels = math.sqrt(1 - pilot.discount) * batch.rewards
            labels += pilot.discount * batch.goes_on * ahead.amin(0)[:, 0]
        q_values = pilot.critic(torch.cat([batch.situations, batch.actions], 1))[..., 0]
        loss = (q_values - labels).square().mean()
        self._descend(self._optimizers[0], loss)
        self.loss += 0.02 * (loss.item() - self.loss)
        if self._updates % _DELAY:
            return
        actions, densities = pilot.sample(batch.situations)
        loss = math.exp(self._temperature) * densities.mean()
        loss -= self._critic(torch.cat([batch.situations, actions], 1)).mean()
        if self._imitation:
            loss += self._imitation * (actions - batch.actions).square().mean()
        self._descend(self._optimizers[1], loss)
        # The entropy is steered toward −1 for each number of an action.
        self._temperature += 4e-3 * math.tanh(densities.mean().item() / actions.shape[1] - 1)
        self._temperature = max(self._temperature, -10.0)
        torch._foreach_lerp_(self._target.parameters(), self._critic.parameters(), _TRACKING)

    def _descend(self, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
        # Adam's first steps are large whatever the gradient, and would upset a trained network.
        optimizer.param_groups[0]["lr"] = _RATE * self.pace * min(self._updates / 50, 1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
