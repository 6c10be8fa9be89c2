"""Says what is wrong with a user's representation, before any training."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mtrl.core.actions import Discrete
from mtrl.core.errors import InputError
from mtrl.core.features import Features, check_output
from mtrl.core.seeding import stream


def check_representation(
    module: nn.Module, observation_shape: Sequence[int], num_actions: int
) -> int:
    """Return the d that `module` gives, or raise an `InputError` that names its fault.

    The module is not changed. An exception in its own code is left as it is.

    Example:
        >>> check_representation(nn.Linear(10, 3), observation_shape=(10,), num_actions=4)
        12
    """
    if not isinstance(module, nn.Module):
        raise InputError(
            f"The representation is a {type(module).__name__}; it must be a torch.nn.Module."
        )
    name, module = f"The representation {type(module).__name__}", copy.deepcopy(module).eval()
    # A batch that is as long as no other axis, so that a transposed output cannot pass.
    size = next(n for n in (7, 11, 13) if n != num_actions)
    batch = _batch_for(module, size, observation_shape)
    output = module(batch.clone())
    check_output(module, output, size, num_actions)
    if output.dtype != torch.float32:
        raise InputError(f"{name} returned {output.dtype}; it must return torch.float32.")
    if not output.isfinite().all():
        raise InputError(f"{name} returned NaN or infinity for observations between 0 and 1.")
    if any(p.requires_grad for p in module.parameters()) and not output.requires_grad:
        raise InputError(
            f"{name} has trainable parameters, but no gradient reaches them from its output."
        )
    given = batch.clone()
    if not torch.allclose(module(given), output, rtol=1e-3, atol=1e-4):
        raise InputError(
            f"{name} is random in eval mode; dropout and noise must follow self.training."
        )
    if not torch.equal(given, batch):
        raise InputError(
            f"{name} changes its input in place, which would damage the stored transitions."
        )
    single = module(batch[:1].clone())
    check_output(module, single, 1, num_actions)
    if not torch.allclose(single, output[:1], rtol=1e-2, atol=1e-3):
        raise InputError(
            f"{name} gives an observation other features when the rest of its batch changes."
        )
    return Features(output, Discrete(num_actions)).dim


def check_restorable(module: nn.Module, blank: nn.Module, observation_shape: Sequence[int]) -> None:
    """Refuse a module whose `state_dict` does not turn a newly built `blank` into its equal."""
    blank.load_state_dict(module.state_dict())
    batch = _batch_for(module, 7, observation_shape)
    outputs, restored = (copy.deepcopy(each).eval()(batch) for each in (module, blank))
    if not torch.allclose(restored, outputs, rtol=1e-3, atol=1e-4):
        raise InputError(
            f"The representation {type(module).__name__} keeps random values outside its "
            "state_dict, so a saved run would load wrongly. Store them with register_buffer."
        )


def _batch_for(module: nn.Module, size: int, observation_shape: Sequence[int]) -> Tensor:
    """Fixed observations `[size, ...]` in [0, 1), where the module's tensors are, if it has any."""
    batch = torch.rand(size, *observation_shape, generator=stream("check"))
    tensors = [*module.parameters(), *module.buffers()]
    return batch.to(tensors[0].device) if tensors else batch
