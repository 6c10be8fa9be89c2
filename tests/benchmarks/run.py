"""Measure mtrl against its peers and its targets: make bench ARGS="[PART ...] [OPTION ...]".

The parts are budgets, peers, online, neural, logs, sepsis, fqi, training, scaling, ranks and speed,
which all run by default; meta_world, which takes hours; race, which times the way to a good policy
beside Stable-Baselines3; calibration, which checks the forecast, the bound and the verdicts;
assumptions, which checks the verdicts where their assumptions fail; pinned, which compares short
runs with the last release's; and tuning, which finds the peers' settings.
`PART --help` lists a part's options.
Results go to outputs/bench/.
"""

import os
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

DEFAULT_PARTS = ["budgets", "peers", "online", "neural", "logs", "fqi", "training", "scaling"]
DEFAULT_PARTS += ["sepsis", "ranks", "speed"]
# Small networks and trees gain nothing from threads, so here every method gets one.
SINGLE_THREADED = [
    "assumptions",
    "budgets",
    "calibration",
    "meta_world",
    "neural",
    "logs",
    "online",
    "peers",
    "race",
    "sepsis",
    "training",
    "tuning",
]


def main(arguments):
    known = {*DEFAULT_PARTS, *SINGLE_THREADED, "pinned"}
    parts = list(takewhile(known.__contains__, arguments))
    options = arguments[len(parts) :]
    if options and not parts:
        sys.exit(__doc__)
    # Each part gets a process of its own, so that none inherits another's memory or warm caches.
    for part in parts or DEFAULT_PARTS:
        script = Path(__file__).with_name(f"{part}.py")
        threads = {"OMP_NUM_THREADS": "1"} if part in SINGLE_THREADED else {}
        if status := subprocess.call([sys.executable, script, *options], env=threads | os.environ):
            sys.exit(status)


if __name__ == "__main__":
    main(sys.argv[1:])
