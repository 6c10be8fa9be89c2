"""The docs' commands name real settings, their Python runs, and their links lead somewhere."""

import csv
import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from mtrl.cli.compose import compose
from mtrl.experiment.config import check_job
from mtrl.models.choice import MODELS
from tests.fixtures.commands import GRID, ROOT, read, succeed, working_directory  # noqa: F401

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# A line that is a command, or a command in backticks. Subcommands have no = in their first word.
COMMAND = re.compile(r"^ *mtrl ((?:--multirun |[\w.]+=).*?)(?: +#.*)?$|`mtrl ([\w.]+=[^`]*)`", re.M)
PLACEHOLDER = re.compile(r"KEY|DIR|FILE|…")


def commands():
    for page in PAGES:
        for match in COMMAND.finditer(page.read_text().replace("\\\n", "")):
            if not PLACEHOLDER.search(command := match[1] or match[2]):
                yield pytest.param(command, id=f"{page.stem}: {command[:50]}")


@pytest.mark.parametrize("command", list(commands()))
def test_a_documented_command_is_a_valid_config(command):
    overrides = shlex.split(command)
    if overrides[0] == "--multirun":
        overrides = [each.partition(",")[0] for each in overrides[1:]]
    job = compose(overrides)
    check_job(job)
    # A run refuses these keys only once it has built its env.
    if job.chooses_features:
        assert not [key for key in job.given if key.startswith(("fitter", "representation."))]


def test_a_documented_hyperparameter_belongs_to_a_model():
    text = "".join(page.read_text() for page in PAGES if page.name != "api.md")
    documented = set(re.findall(r"`model\.(\w+)[`=]", text))
    fields = {field for model in MODELS.values() for field in model.config_type.model_fields}
    assert documented
    assert documented <= fields


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda page: page.stem
)
@pytest.mark.slow
def test_the_python_of_a_page_runs(page):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
    for folder in set(re.findall(r'"(outputs/\w+)"', code)):
        succeed(f"{GRID} env.observation_dim=100 hydra.run.dir={folder}")
    Path("page.py").write_text(code)
    runpy.run_path("page.py")


@pytest.mark.slow
def test_the_newcomers_commands_lead_to_a_forecast_and_then_to_verdicts():
    page = (ROOT / "docs/rehearsal.md").read_text().replace("\\\n", "")
    Path("my_sim.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    learn, solve = re.findall(r"^mtrl (.*)", page, re.M)
    small = "source.samples=300 rehearsal.episodes=16 evaluation.episodes=0"
    assert "forecast [90%]" in succeed(f"{learn} {small}")
    assert re.search(r"\d+ of 100 .* 2 good", succeed(solve))


def learn_lakes(with_module):
    """The results of the tutorial on one's own family."""
    page = (ROOT / "docs/online.md").read_text().replace("\\\n", "")
    Path("my_envs.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)[:2]))
    command = re.search(r"^mtrl (.*)", page, re.M)[1]
    module = re.search(r"Add `(representation=custom.*?)`", page)[1]
    succeed(f"{command} {module} baselines=[]" if with_module else command)
    return read("outputs/lakes/results.json")


@pytest.mark.slow
def test_ones_own_family_leads_to_goals_that_no_source_had():
    results = learn_lakes(with_module=False)
    values = {
        method: np.mean([row["value"] for row in results["rows"] if row["method"] == method])
        for method in ("learned", "scratch", "zero_shot")
    }
    assert values["learned"] > 0.8 > max(values["scratch"], values["zero_shot"])


@pytest.mark.slow
def test_ones_own_module_masters_that_familys_sources_and_finds_those_goals():
    results = learn_lakes(with_module=True)
    source = results["source"]
    assert np.mean([row["value"] for row in results["rows"]]) > 0.8
    assert source["model"]["name"] == "neural"
    assert np.mean([each["value"] for each in source["per_task"]]) > 0.8


@pytest.mark.slow
def test_an_untidy_export_leads_to_a_verdict_and_a_deployed_policy():
    runpy.run_path(str(ROOT / "examples/untidy_export.py"))
    page = (ROOT / "docs/logged-data.md").read_text().replace("\\\n", "")
    commands = re.findall(r"^mtrl (.*)", page, re.M)[:4]
    inspected, shown, *_ = [succeed(" ".join(shlex.split(command))) for command in commands]
    assert "export.csv: 10,800 rows" in inspected
    assert "Verdict on task 'New': better" in shown
    assert "given the logged propensities" in shown
    assert "'Wear' is missing in 1 of" in shown
    rows = csv.DictReader(Path("actions.csv").read_text().splitlines())
    jobs = {row["Line"]: row["job"] for row in rows}
    assert (jobs["north"], jobs["east"]) == ("run", "overhaul")
    assert jobs["south"] != "overhaul"
    model = onnxruntime.InferenceSession("policy.onnx")
    inputs = {"observations": np.float32([[0, 1], [8, 1], [8, 0]]), "level": np.array(1)}
    names = json.loads(model.get_modelmeta().custom_metadata_map["actions"])
    assert [names[action] for action in model.run(None, inputs)[0]] == [*jobs.values()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
