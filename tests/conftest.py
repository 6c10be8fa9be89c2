import gc
import os
import signal

# Tests run in two processes, on tensors too small to gain from threads.
os.environ["OMP_NUM_THREADS"] = "1"

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# A shell's background job inherits an ignored SIGINT, and the tests of Ctrl-C need it to arrive.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Spare each full garbage collection the walk over everything that has been imported."""
    gc.freeze()
