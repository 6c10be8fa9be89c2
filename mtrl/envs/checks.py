"""Find what is wrong with a user's simulator before a run depends on it."""

import pickle
import random
from collections.abc import Callable
from inspect import getattr_static

import numpy as np
import torch
from torch import Tensor

from mtrl.core.errors import InputError, check_int
from mtrl.core.seeding import stream
from mtrl.core.simulator import Simulator, Spec, States, Step

_BATCH = 6

# A call's tensors, by the names that messages give them.
Fields = dict[str, Tensor]


def check_env(simulator: object) -> int:
    """Raise an `InputError` that says what is wrong with `simulator`, if anything is found.

    This makes at most 36 queries, all of task 0, so a fault in rare states can escape it. An
    exception in the simulator's own code passes through untouched.

    Returns:
        The number of queries made.

    Example:
        >>> from mtrl.envs.noisy_grid import NoisyGrid
        >>> check_env(NoisyGrid(num_sources=2, num_targets=1))
        36
    """
    probe = Probe(simulator)
    probe.check_queries()
    return probe.queries


def _check_declarations(simulator: object) -> Simulator:
    if isinstance(simulator, type):
        raise InputError(f"{simulator.__name__} is a class; check_env needs an instance of it.")
    name = type(simulator).__name__
    if not isinstance(simulator, Simulator):
        is_env = hasattr(simulator, "action_space")
        advice = " For a Gymnasium env, use env=episodic." if is_env else ""
        raise InputError(f"{name} must be a subclass of StepwiseSimulator or Simulator.{advice}")
    for attribute, example in (
        ("spec", "Spec(observation_shape, num_actions, horizon)"),
        ("num_tasks", "the number of source and target tasks together"),
    ):
        # `hasattr` would hide an AttributeError inside a user's property.
        if getattr_static(simulator, attribute, None) is None:
            raise InputError(f"{name} has no {attribute}. Set it to {example}.")
    if not isinstance(simulator.spec, Spec):
        raise InputError(f"{name}.spec is {simulator.spec!r}; it must be a Spec.")
    check_int(f"{name}.num_tasks", simulator.num_tasks)
    check_int(f"{name}.max_batch", simulator.max_batch)
    if simulator.episode_length is not None:
        check_int(f"{name}.episode_length", simulator.episode_length)
        if simulator.spec.level_dependent:
            raise InputError(
                f"{name} depends on the level, so its episodes last H steps and its "
                f"episode_length must be None, not {simulator.episode_length}."
            )
    return simulator


class Probe:
    """Checks all of a simulator that costs no query, and then its answers on request.

    Attributes:
        queries: How many `check_queries` makes, all of task 0.
    """

    def __init__(self, candidate: object) -> None:
        self.simulator = _check_declarations(candidate)
        self.spec = self.simulator.spec
        self.name = type(candidate).__name__
        self.size = min(_BATCH, self.simulator.max_batch)
        self.later_levels = sorted({min(2, self.spec.horizon), self.spec.horizon} - {1})
        self.queries = self.size * (4 + len(self.later_levels))
        self.handle: Tensor | None = None
        self._check_draws()

    def _check_draws(self) -> None:
        """`states` and `starts` repeat, and `states` ignores the level if the spec says so."""
        first = self._check_repeatable("states", lambda: self._states(1))
        self._check_repeatable("starts", lambda: self._starts(0))
        self._starts(self.simulator.num_tasks - 1)
        for level in self.later_levels:
            self._check_level("states", first, self._states(level), level)

    def check_queries(self) -> None:
        """A query's answer depends on the query and the generator alone."""
        handles = self._states(1)["handles"].clone()
        actions = self.spec.space.examples(self.size, stream("check_env")).to(self.simulator.device)
        first = self._check_repeatable("step", lambda: self._step(handles, actions, 1))

        # Disturb whatever the simulator may remember, then ask again.
        self._states(1, seed=1)
        generator = self._generator()
        backward = _copy(self._step(handles.flip(0), actions.flip(0), 1, generator))
        field = _difference(first, self._step(handles, actions, 1))
        if not field and torch.equal(generator.get_state(), self._generator().get_state()):
            # With no randomness, the order within a batch cannot matter either.
            field = _difference(first, {key: value.flip(0) for key, value in backward.items()})
        if field:
            raise InputError(
                f"{self.name} gave different {field} for the same queries after other calls, so "
                "a state is only partly restored. Put all that the next step depends on into the "
                "state, and keep nothing on self between queries."
            )
        for level in self.later_levels:
            if self.spec.level_dependent:
                handles = self._states(level)["handles"]
            self._check_level("step", first, self._step(handles, actions, level), level)

    def _check_repeatable(self, method: str, call: Callable[[], Fields]) -> Fields:
        """The result of `call`, if a second call with an equal generator gives the same."""
        first = _copy(call())
        before = _global_generators()
        second = call()
        for module, state in _global_generators().items():
            if state != before[module]:
                raise InputError(
                    f"{self.name} draws from {module}'s global generator in {method}. All "
                    "randomness must come from the generator (or rng) that is passed in."
                )
        if field := _difference(first, second):
            raise InputError(
                f"{self.name} gave different {field} when {method} was repeated with an equal "
                "generator. Either its randomness does not come from the generator (or rng) that "
                "is passed in, or a state is only partly restored, so that earlier calls leave a "
                "trace."
            )
        return first

    def _check_level(self, method: str, first: Fields, later: Fields, level: int) -> None:
        if not self.spec.level_dependent and (field := _difference(first, later)):
            raise InputError(
                f"{self.name}.{method} gave different {field} at levels 1 and {level}, but its "
                "spec says that nothing depends on the level. Set level_dependent=True."
            )

    def _generator(self, seed: int = 0) -> torch.Generator:
        return stream("check_env", seed, device=self.simulator.device)

    def _states(self, level: int, seed: int = 0) -> Fields:
        states = self.simulator.states(self.size, level, self._generator(seed))
        return self._check_states("states", states)

    def _starts(self, task: int) -> Fields:
        states = self.simulator.starts(task, self.size, self._generator())
        return self._check_states("starts", states)

    def _step(
        self, handles: Tensor, actions: Tensor, level: int, generator: torch.Generator | None = None
    ) -> Fields:
        originals = {"handles": handles, "actions": actions}
        given = _copy(originals)
        step: object = self.simulator.step(
            0, given["handles"], given["actions"], level, generator or self._generator()
        )
        if field := _difference(originals, given):
            raise InputError(
                f"{self.name}.step changed its {field} in place. They are used again, so work on "
                f"{field}.clone()."
            )
        if not isinstance(step, Step):
            raise InputError(
                f"{self.name}.step returned a {type(step).__name__}; it must return "
                "Step(rewards, next_states, terminated)."
            )
        self._check_tensor("step", "rewards", step.rewards, (), torch.float64)
        self._check_tensor("step", "terminated", step.terminated, (), torch.bool)
        entered = self._check_states("step", step.next_states)
        return {"rewards": step.rewards, **entered, "terminated": step.terminated}

    def _check_states(self, method: str, states: object) -> Fields:
        if not isinstance(states, States):
            raise InputError(
                f"{self.name}.{method} returned its states as a {type(states).__name__}; they "
                "must be States(handles, observations)."
            )
        if self.handle is None:
            # The first handles show the shape and the dtype that all others must have.
            self.handle = states.handles if isinstance(states.handles, Tensor) else torch.empty(0)
        self._check_tensor(
            method, "handles", states.handles, self.handle.shape[1:], self.handle.dtype
        )
        is_exact = getattr(states.observations, "dtype", None) == torch.float64
        dtype = torch.float64 if is_exact else torch.float32
        self._check_tensor(
            method, "observations", states.observations, self.spec.observation_shape, dtype
        )
        return {"handles": states.handles, "observations": states.observations}

    def _check_tensor(
        self, method: str, field: str, value: object, shape: tuple[int, ...], dtype: torch.dtype
    ) -> None:
        expected = [self.size, *shape]
        if not isinstance(value, Tensor):
            problem = f"of type {type(value).__name__}; they must be a torch.Tensor"
        elif list(value.shape) != expected:
            problem = (
                f"of shape {list(value.shape)} for a batch of {self.size}; "
                f"the shape must be {expected}"
            )
        elif value.dtype != dtype:
            problem = f"of dtype {value.dtype}; it must be {dtype}"
        elif value.device.type != torch.device(self.simulator.device).type:
            problem = f"on {value.device}; they must be on its device, {self.simulator.device}"
        elif value.requires_grad:
            problem = "that require gradients; detach them"
        elif not value.isfinite().all():
            problem = "with NaN or infinity in them; they must be finite"
        else:
            return
        raise InputError(f"{self.name}.{method} returned {field} {problem}.")


def _copy(fields: Fields) -> Fields:
    return {name: value.clone() for name, value in fields.items()}


def _difference(first: Fields, second: Fields) -> str | None:
    """The name of the first field that differs by more than rounding."""
    for name, value in first.items():
        other = second[name]
        if value.shape != other.shape or not (
            torch.allclose(value, other, atol=1e-6)
            if value.is_floating_point()
            else torch.equal(value, other)
        ):
            return name
    return None


def _global_generators() -> dict[str, bytes]:
    """A draw moves these even where it happens to change no answer."""
    return {
        "numpy.random": pickle.dumps(np.random.get_state()),
        "random": pickle.dumps(random.getstate()),
        "torch": torch.get_rng_state().numpy().tobytes(),
    }
