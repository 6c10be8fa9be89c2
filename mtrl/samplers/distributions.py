"""Samplers that draw pairs independently, without looking at any features."""

from dataclasses import dataclass

from mtrl.core.protocols import Plan, Request


class Uniform:
    """Fresh states from the simulator, with uniform actions."""

    sequential = True

    def __call__(self, request: Request) -> Plan:
        return Plan(request.source.all_states(request.level))


@dataclass(frozen=True)
class Basis:
    """Uniform over the simulator's basis of this `name` and over actions (section 7.4)."""

    name: str
    sequential = True

    def __call__(self, request: Request) -> Plan:
        return Plan(request.source.basis(self.name, request.level))
