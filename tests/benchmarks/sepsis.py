"""The default command on logs of ICU-Sepsis (Choudhary et al., 2024), beside the exact values.

Half of the rows are the source's and half the target's. Both follow the clinicians' policy, and
show a state only by its 47 readings.
"""

import argparse
import json
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import mtrl
from tests.benchmarks.measure import count
from tests.benchmarks.online import learn

HORIZON, DIED, SURVIVED = 20, 713, 714


def tables():
    # Importing the package would need the old Gym.
    path = metadata.distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")
    return dict(np.load(path))


def write_log(path, model, rows, rng):
    steps, patient = [], 0
    while len(steps) < rows:
        state, patient = rng.choice(len(model["d_0"]), p=model["d_0"]), patient + 1
        for _ in range(HORIZON):
            action = rng.choice(25, p=model["expert_policy"][state])
            following = rng.choice(len(model["d_0"]), p=model["tx_mat"][state, action])
            steps.append((patient, state, action, following))
            if (state := following) >= DIED:
                break
    patients, states, actions, following = np.transpose(steps)
    readings = model["state_cluster_centers"]
    columns = {"task": patients % 2, "episode": patients, "action": actions}
    columns |= {"obs": readings[states], "next_obs": readings[following]}
    np.savez(path, reward=following == SURVIVED, terminated=following >= DIED, **columns)


def exact_value(model, chances_at):
    """The chance of a discharge alive within the horizon, under `chances_at(level) [S, A]`."""
    values = np.zeros(len(model["d_0"]))
    for level in range(HORIZON, 0, -1):
        values[DIED], values[SURVIVED] = 0, 1
        values = (chances_at(level) * (model["tx_mat"] @ values)).sum(1)
    return float(model["d_0"] @ values)


def trial(model, rows, seed):
    with tempfile.TemporaryDirectory() as temporary:
        log, folder = Path(temporary, "log.npz"), Path(temporary, "run")
        write_log(log, model, rows, np.random.default_rng(seed))
        command = f"env=logged env.source={log} env.target_tasks=[1] env.horizon={HORIZON}"
        settings = ["env.num_actions=25", "env.unconfounded=true"]
        cost = learn(folder, [*command.split(), *settings], seed, targets=True)
        results = json.loads((folder / "results.json").read_text())
        policy = mtrl.load(folder).policy(0)
    row = next(row for row in results["rows"] if row["method"] == "learned")
    readings = model["state_cluster_centers"]
    truth = exact_value(model, lambda level: np.eye(25)[policy.act(readings, level).numpy()])
    keys = ("estimated_value", "estimated_value_low", "estimated_value_high")
    estimate = row["thin_evidence"] or "{:.3f} [{:.3f}, {:.3f}]".format(*map(row.get, keys))
    cells = [f"{rows:,}", seed, f"{truth:.3f}", estimate, row["verdict"]]
    return [*cells, f"{cost['seconds']:.0f}", f"{cost['memory']:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=count, nargs="+", default=[17_000, 200_000])
    parser.add_argument("--seeds", type=count, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    options, model = parser.parse_args(), tables()
    print(f"The clinicians have {exact_value(model, lambda _: model['expert_policy']):.3f}.\n")
    print("| rows | seed | exact value | estimate | verdict | CPU s | GB |\n" + "|---" * 7 + "|")
    for rows in options.rows:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            print(f"| {' | '.join(map(str, trial(model, rows, seed)))} |", flush=True)


if __name__ == "__main__":
    main()
