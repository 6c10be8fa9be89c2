"""Says what is wrong with a user's representation, before any training."""

import copy
import inspect
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mtrl.core.actions import Discrete
from mtrl.core.errors import InputError
from mtrl.core.features import Features, check_output
from mtrl.core.seeding import stream
from mtrl.core.simulator import Spec


def check_representation(
    module: nn.Module, observation_shape: Sequence[int], num_actions: int, continuous: bool = False
) -> int:
    """Return the d that `module` gives, or raise an `InputError` that names its fault.

    With `continuous` actions of `num_actions` numbers, it must map observations and actions to
    `[B, d]`. The module is not changed. An exception in its code gets a note of the shapes.

    Example:
        >>> check_representation(nn.Linear(10, 3), observation_shape=(10,), num_actions=4)
        12
    """
    if not isinstance(module, nn.Module):
        raise InputError(
            f"The representation is a {type(module).__name__}; it must be a torch.nn.Module."
        )
    name = f"The representation {type(module).__name__}"
    module = copy.deepcopy(module).eval()
    if continuous:
        _check_takes_actions(module)

    def call(*inputs: Tensor) -> Tensor:
        rows = len(inputs[0])
        given = [each.clone() for each in inputs]
        try:
            output: Tensor = module(*given)
        except Exception as error:
            shapes = " and actions ".join(str(list(each.shape)) for each in inputs)
            error.add_note(f"{name} failed on a batch of {rows}: observations {shapes}.")
            raise
        if not continuous:
            check_output(module, output, rows, num_actions)
        elif not isinstance(output, Tensor) or output.ndim != 2 or len(output) != rows:
            what = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InputError(
                f"{name} returned {what} for a batch of {rows}; with continuous actions it must "
                "return a tensor [B, d]."
            )
        if not all(map(torch.equal, given, inputs)):
            raise InputError(
                f"{name} changes its input in place, which would damage the stored transitions."
            )
        return output

    batch = _inputs_for(module, observation_shape, num_actions, continuous)
    output = call(*batch)
    if output.dtype != torch.float32:
        raise InputError(f"{name} returned {output.dtype}; it must return torch.float32.")
    if not output.isfinite().all():
        raise InputError(f"{name} returned NaN or infinity for observations between 0 and 1.")
    if any(p.requires_grad for p in module.parameters()) and not output.requires_grad:
        raise InputError(
            f"{name} has trainable parameters, but no gradient reaches them from its output."
        )
    if not torch.allclose(call(*batch), output, rtol=1e-3, atol=1e-4):
        raise InputError(
            f"{name} is random in eval mode; dropout and noise must follow self.training."
        )
    single = call(*(each[:1] for each in batch))
    if not torch.allclose(single, output[:1], rtol=1e-2, atol=1e-3):
        raise InputError(
            f"{name} gives an observation other features when the rest of its batch changes."
        )
    if not continuous:
        return Features(output, Discrete(num_actions)).dim
    if torch.equal(call(batch[0], -batch[1]), output):
        raise InputError(f"{name} gives the same features whatever the action is.")
    return int(output.shape[1])


def takes_actions(module: nn.Module, spec: Spec) -> bool:
    """Whether `module` maps observations and actions to features, and so is no encoder.

    One that can be called in both ways takes continuous actions, and no discrete ones.
    """
    return _binds(module, 2) if spec.box else not _binds(module, 1)


def _binds(module: nn.Module, count: int) -> bool:
    try:
        inspect.signature(module.forward).bind(*[None] * count)
    except TypeError:
        return False
    return True


def _check_takes_actions(module: nn.Module) -> None:
    if not _binds(module, 2):
        raise InputError(
            f"The actions are continuous, so {type(module).__name__}.forward must take "
            "(observations, actions) and return features [B, d]."
        )


def check_restorable(module: nn.Module, blank: nn.Module, spec: Spec) -> None:
    """Refuse a module whose `state_dict` does not turn a newly built `blank` into its equal."""
    blank.load_state_dict(module.state_dict())
    batch = _inputs_for(
        module, spec.observation_shape, spec.num_actions, takes_actions(module, spec)
    )
    outputs, restored = (copy.deepcopy(each).eval()(*batch) for each in (module, blank))
    if not torch.allclose(restored, outputs, rtol=1e-3, atol=1e-4):
        raise InputError(
            f"The representation {type(module).__name__} keeps random values outside its "
            "state_dict, so a saved run would load wrongly. Store them with register_buffer."
        )


def _inputs_for(
    module: nn.Module, observation_shape: Sequence[int], num_actions: int, continuous: bool
) -> list[Tensor]:
    """Fixed observations `[B, ...]` and any actions `[B, m]` in [0, 1), on the module's device."""
    # B differs from A, so that a transposed output cannot pass.
    size = 11 if num_actions == 7 else 7
    shapes = [observation_shape, (num_actions,)] if continuous else [observation_shape]
    device = next((each.device for each in (*module.parameters(), *module.buffers())), None)
    generator = stream("check")
    return [torch.rand(size, *shape, generator=generator).to(device) for shape in shapes]
