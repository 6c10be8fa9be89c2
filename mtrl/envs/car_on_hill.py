"""Multi-task Car-on-Hill (D'Eramo et al., ICLR 2020): cars that differ in mass and force."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from mtrl.core.simulator import Reference, Spec, Step
from mtrl.envs.physics import PhysicsFamily, fully_observed
from mtrl.envs.search import grid_over, search_q

PUBLISHED_TASKS = (
    (1.0, 4.0),
    (0.8, 4.0),
    (1.0, 4.5),
    (1.2, 4.5),
    (1.0, 4.125),
    (1.0, 4.25),
    (1.0, 4.375),
    (0.85, 4.0),
)
_GRAVITY = 9.81
_SECONDS = 0.1
_SUBSTEPS = 8


class CarOnHill(PhysicsFamily):
    """A car that must back up one slope to climb the other, as in D'Eramo et al. (ICLR 2020).

    The state is (position, velocity), and actions 0 and 1 push with −F and +F for 0.1 s. The
    episode ends with −1 if the position is below −1 or the speed above 3, else with +1 if the
    position is above 1.

    Args:
        num_sources: T. The first eight are the published (m, F).
        source_mass: The range of m in the sources after the eighth.
        source_force: The range of F in those sources.
        target_mass: The range of m in the targets.
        target_force: The range of F in the targets.

    Example:
        >>> CarOnHill(num_sources=8, num_targets=1).tasks[1]
        {'mass': 0.8, 'force': 4.0}
    """

    state_box = ((-1.0, 1.0), (-3.0, 3.0))
    start_box = ((-0.5, -0.5), (0.0, 0.0))

    def __init__(
        self,
        num_sources: int = 8,
        num_targets: int = 3,
        *,
        seed: int = 0,
        horizon: int = 50,
        discount: float = 0.95,
        episode_length: int = 100,
        source_mass: Sequence[float] = (0.8, 1.2),
        source_force: Sequence[float] = (4.0, 4.5),
        target_mass: Sequence[float] = (0.8, 1.2),
        target_force: Sequence[float] = (4.0, 4.5),
        device: torch.device | str = "cpu",
    ) -> None:
        self.device = torch.device(device)
        ranges = {"mass": (source_mass, target_mass), "force": (source_force, target_force)}
        super().__init__(Spec((2,), 2, horizon, discount), episode_length, ranges)
        self._draw_tasks(num_sources, num_targets, seed)
        for task, (mass, force) in enumerate(PUBLISHED_TASKS[:num_sources]):
            self.tasks[task] = {"mass": mass, "force": force}

    def step(
        self, task: int, handles: Tensor, actions: Tensor, level: int, generator: torch.Generator
    ) -> Step:
        return self._move(task, handles, actions)

    def reference(self, task: int) -> Reference:
        start = torch.tensor(self.start_box, dtype=torch.float64, device=self.device)[None, :, 0]
        return Reference(float(self._search(task, start).max()), "search")

    def optimal_q(self, task: int) -> tuple[Tensor, Tensor]:
        """The observations `[100, 2]` of the published 10×10 grid, and Q* `[100, 2]` by search.

        These are returns of real action sequences, which match all 1,600 published values to 10⁻⁵.
        The exception is that those discount a delayed failure by one more step, which makes a mean
        difference of 0.005.
        """
        grid = grid_over(self.state_box, 10, self.device)
        return grid.float(), self._search(task, grid)

    def _search(self, task: int, handles: Tensor) -> Tensor:
        move = partial(self._move, task)
        return search_q(move, handles, self.state_box, self.spec, self.episode_length)

    def _move(self, task: int, handles: Tensor, actions: Tensor) -> Step:
        physics = self.tasks[task]
        push = (2 * actions - 1).double() * (physics["force"] / physics["mass"])
        position, velocity = _integrate(handles[:, 0], handles[:, 1], push)
        lost = (position < -1) | (velocity.abs() > 3)
        won = (position > 1) & ~lost
        entered = fully_observed(torch.stack((position, velocity), 1))
        return Step(won.double() - lost.double(), entered, won | lost)


def _integrate(position: Tensor, velocity: Tensor, push: Tensor) -> tuple[Tensor, Tensor]:
    """Position and velocity `[B]` after one step, by Runge–Kutta. `push [B]` is u/m.

    The published equation, v̇ = (u/m − g·h′ − v²·h′·h″)/(1 + h′²), jumps at p = 0 with h″, which
    ruins a fixed-step method. The speed along the slope, w = v·√(1 + h′²), obeys the equivalent
    ẇ = (u/m − g·h′)/√(1 + h′²), which is continuous.
    """

    def rates(state: Tensor) -> Tensor:
        slope = _slope(state[0])
        return torch.stack((state[1], push - _GRAVITY * slope)) / _stretch(slope)

    state = torch.stack((position, velocity * _stretch(_slope(position))))
    seconds = _SECONDS / _SUBSTEPS
    for _ in range(_SUBSTEPS):
        first = rates(state)
        second = rates(state.add(first, alpha=seconds / 2))
        third = rates(state.add(second, alpha=seconds / 2))
        fourth = rates(state.add(third, alpha=seconds))
        state = state.add(first + 2 * (second + third) + fourth, alpha=seconds / 6)
    return state[0], state[1] / _stretch(_slope(state[0]))


def _slope(position: Tensor) -> Tensor:
    """h′, where h = p² + p for p < 0 and p/√(1 + 5p²) otherwise."""
    right = (1 + 5 * position * position).rsqrt() ** 3
    return torch.where(position < 0, 2 * position + 1, right)


def _stretch(slope: Tensor) -> Tensor:
    return (1 + slope * slope).sqrt()
