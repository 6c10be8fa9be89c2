"""write_log.py PATH ROWS: a CSV log of 20 tasks with 20 observation columns and 4 actions."""

import sys

import numpy as np

from mtrl.files import Layout, Log, write_log

TASKS, COLUMNS, ACTIONS, RANK = 20, 20, 4, 5


def random_log(rows):
    """Linear dynamics, and rewards that are linear in a subspace that the tasks share."""
    rng = np.random.default_rng(0)
    tasks, actions = np.arange(rows) * TASKS // rows, rng.integers(ACTIONS, size=rows)
    observations, noise = rng.standard_normal((2, rows, COLUMNS), dtype=np.float32)
    weights = rng.standard_normal((TASKS, ACTIONS, RANK))[tasks, actions]
    return Log(
        tasks=tasks,
        task_names=tuple(map(str, range(TASKS))),
        observations=observations,
        actions=actions,
        rewards=(observations[:, :RANK] * weights).sum(1) + rng.standard_normal(rows),
        next_observations=0.8 * observations + 0.6 * noise,
        terminated=rng.random(rows) < 0.05,
        truncated=np.zeros(rows, dtype=bool),
        layout=Layout.plain((COLUMNS,), ACTIONS),
    )


if __name__ == "__main__":
    write_log(sys.argv[1], random_log(int(sys.argv[2])))
