"""Writes the log of nine machines as a plant's own system might export it, and today's states.

python untidy_export.py
"""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

rng, rows, now = np.random.default_rng(0), [], datetime(2025, 3, 1, 6)
for machine in [*"ABCDEFGH", "New"]:
    wearing, knee = rng.uniform([0.4, 3.5], [0.8, 5.5])
    for week in range(120):
        wear = int(rng.integers(6))
        for _ in range(10):
            crew = rng.random() < 0.7  # An overhaul needs the crew.
            jobs = ["run", "service", "overhaul"][: 2 + crew]
            usual = "run" if wear < 5 else jobs[-1]
            job = usual if rng.random() < 0.6 else rng.choice(jobs)
            chance = 0.6 * (job == usual) + 0.4 / len(jobs)
            cost = {"run": 0, "service": 0.3, "overhaul": 0.9}[job]
            profit = 1 / (1 + np.exp(wear - knee)) - cost + rng.normal(0, 0.2)
            now += timedelta(hours=8)
            cells = [f"{now:%d.%m.%Y %H:%M}", machine, week, wear, "yes" if crew else "no", job]
            rows.append(
                [*cells, f"{chance:.4f}".replace(".", ","), f"{profit:.2f}".replace(".", ",")]
            )
            change = {"run": int(rng.random() < wearing), "service": -1, "overhaul": -9}[job]
            wear = min(max(wear + change, 0), 9)
rows[40][3] = -999  # The sensor failed.

header = "Shift;Machine;Week;Wear;Can overhaul;Job;Chance;Profit"
lines = ["Maintenance export", "", header, *(";".join(map(str, row)) for row in reversed(rows))]
Path("export.csv").write_text("\n".join(lines), encoding="utf-16")
Path("today.csv").write_text("Line,Wear,Can overhaul\nnorth,0,yes\neast,8,yes\nsouth,8,no\n")
