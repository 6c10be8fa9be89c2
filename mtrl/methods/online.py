"""Learning while acting, as a transfer method. Its budget is a number of episodes."""

import math
from typing import Any, ClassVar

from mtrl.access.protocol import AnyTasks, unit_of
from mtrl.core.errors import InputError, check_float, check_int
from mtrl.core.protocols import Sampler
from mtrl.core.simulator import Spec
from mtrl.knowledge import Knowledge
from mtrl.methods.adaptive import LOOK, Adaptive
from mtrl.methods.method import Solution


class Online(Adaptive):
    """Updates its belief after every step, and plans on it with optimism.

    Args:
        optimism: How many standard deviations a plan adds to each step's value. "auto" takes the
            rehearsal's choice, as for the next.
        impatience: While exploring, each step ahead counts less by this share.
        tolerance: Stop each target as soon as its `gap_bound` is at most this.
        goal: The mean return that is good enough. A policy that seems to reach it is frozen and
            played, and the target stops once `value_low` proves it. No model need be right.
        handover: How many episodes the user's controller plays before the agent acts. "auto" waits
            until the rehearsal found the agent better, and gives a task back that it does badly.
        prior: Use the sources. Without them this is the scratch baseline.
    """

    live = True
    unit = "episodes"
    defaults: ClassVar[dict[str, Any]] = {"optimism": "auto", "impatience": "auto"}

    def __init__(
        self,
        *,
        optimism: float | str = "auto",
        impatience: float | str = "auto",
        tolerance: float | None = None,
        goal: float | None = None,
        handover: int | str = "auto",
        prior: bool = True,
    ) -> None:
        super().__init__(prior, tolerance)
        if goal is not None and tolerance is not None:
            raise InputError(
                "transfer.goal and transfer.tolerance both say when to stop. Give one."
            )
        self.goal = None if goal is None else check_float("transfer.goal", goal, minimum=-1e300)
        if handover != "auto":
            self.handover = check_int("transfer.handover (a number, or auto)", handover, 0)
        self.optimism = _number_or_auto("optimism", optimism, maximum=1e3)
        self.impatience = _number_or_auto("impatience", impatience, maximum=0.99)

    def cost(self, spec: Spec, budget: int) -> int:
        return budget * spec.horizon

    def looks(self, spec: Spec, budget: int) -> list[int]:
        counts = [1]
        while counts[-1] < budget:
            counts.append(math.ceil(LOOK * counts[-1]))
        return counts[:-1]

    def solve(
        self, knowledge: Knowledge, targets: AnyTasks, budget: int | None, sampler: Sampler
    ) -> list[Solution]:
        if unit_of(targets) != self.unit:
            raise InputError("Online plays episodes, so it needs mtrl.LiveTasks.")
        return super().solve(knowledge, targets, budget, sampler)


def _number_or_auto(name: str, value: float | str, maximum: float) -> float | str:
    if value == "auto":
        return value
    return check_float(f"transfer.{name} (a number, or auto)", value, maximum=maximum)
