import json

import pytest


@pytest.fixture
def write_run(tmp_path):
    """Write a run folder. `gaps` maps (method, budget) to the normalised gap of each task."""

    def write(name, seed=0, gaps=None, config=None, row=None, **record):
        folder = tmp_path / name
        folder.mkdir(parents=True)
        config = {"seed": seed, "label": None, "source": {"tasks": 80}} | (config or {})
        record = {"format": 1, "status": "finished", "error": None, "config": config} | record
        (folder / "run.json").write_text(json.dumps(record))
        rows = [
            {"method": method, "task": task, "budget": budget, "queries": 10 * budget}
            | {"normalized_gap": gap, "value": 7.0, "kappa": [80.0, None], "reference": "exact"}
            | (row or {})
            for (method, budget), values in (gaps or {("learned", 10): [0.5]}).items()
            for task, gap in enumerate(values)
        ]
        if record["status"] == "finished":
            results = {"format": 1, "seed": seed, "rows": rows}
            (folder / "results.json").write_text(json.dumps(results))
        return folder

    return write
