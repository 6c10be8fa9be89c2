"""Batched solves, beside numpy's."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from mtrl.linalg import lu


@pytest.mark.parametrize(("count", "size"), [(0, 3), (0, 70), (1, 1), (5, 8), (3, 70)])
def test_a_batch_is_solved_as_numpy_solves_it(count, size):
    rng = np.random.default_rng(size)
    matrices, columns = rng.normal(size=(count, size, size)), rng.normal(size=(count, size, 2))
    found = lu.solve(torch.from_numpy(matrices), torch.from_numpy(columns))
    np.testing.assert_allclose(found, np.linalg.solve(matrices, columns), atol=1e-8)


AFTER_SETTING_THREADS = """
import torch
from mtrl.linalg import lu

torch.set_num_threads(2)
torch.manual_seed(0)
matrices, solution = torch.randn(4, 200, 200).double(), torch.randn(4, 200, 1).double()
torch.testing.assert_close(lu.solve(matrices, matrices @ solution), solution)
"""


@pytest.mark.slow
def test_large_matrices_are_solved_after_the_threads_were_set():
    """That cannot be undone within a process."""
    assert subprocess.call([sys.executable, "-c", AFTER_SETTING_THREADS], timeout=100) == 0
