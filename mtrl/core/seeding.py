"""Random streams named by purpose, so that adding one draw to a run changes no other."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(*key: int | str) -> int:
    """A 63-bit seed from a key such as `(seed, purpose, task, level, round)`."""
    digest = hashlib.blake2b("/".join(map(str, key)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def stream(*key: int | str, device: torch.device | str = "cpu") -> torch.Generator:
    """The generator that belongs to `key`."""
    return torch.Generator(device).manual_seed(derive_seed(*key))


def numpy_stream(generator: torch.Generator) -> np.random.Generator:
    """A NumPy generator seeded by one draw from `generator`."""
    seed = torch.randint(2**62, (), generator=generator, device=generator.device)
    return np.random.default_rng(int(seed))


@contextmanager
def seeded_globally(*key: int | str) -> Iterator[None]:
    """Seed torch's global generators, which initialisers and dropout use, then restore them."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with torch.random.fork_rng(devices):
        torch.manual_seed(derive_seed(*key))
        yield
