"""The source stage's options."""

import json
from pathlib import Path

from mtrl.cli.compose import compose
from mtrl.core.protocols import silent
from mtrl.experiment.setup import prepare
from tests.fixtures.commands import GRID, MDP, succeed, working_directory  # noqa: F401


def source_of(command):
    succeed(f"{command} baselines=[] hydra.run.dir=run")
    return json.loads(Path("run/results.json").read_text())["source"]


def test_joint_training_beats_each_task_alone_at_no_further_query():
    source = source_of(f"{MDP} source.tasks=30 source.samples=40 evaluation.alone=true")
    assert source["queries"] == 30 * 40
    assert source["max_q_error"] < source["alone"]["max_q_error"] / 2


def test_the_memory_limit_drops_no_query_when_levels_have_their_own_features():
    job = compose([*GRID.replace("trainer.sweeps=2", "trainer.shared=false").split()])
    job.config["source"]["memory"] = 1e-6
    setup = prepare(job)
    sources = setup.env.sources
    data = setup.model.gather(sources.access.open(None), sources.sampling, silent)
    assert len(data.transitions(1)) == 6 * 150
