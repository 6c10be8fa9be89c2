"""The commands, the pages' Python and the examples of the release still work."""

import ast
import csv
import re
import runpy
import shlex
from pathlib import Path

import pytest

import mtrl
from mtrl.cli.compose import compose
from mtrl.experiment.config import check_job
from tests.fixtures.commands import GRID, GRID_ENV, MDP, ROOT, read, succeed, train

HERE = Path(__file__).parent
SUBCOMMANDS = ("report", "suggest", "collect", "predict", "export", "--help")


def read_commands():
    """The commands of each page, without their first word."""
    sections = (HERE / "commands.txt").read_text().split("\n\n")[1:]
    return {
        Path(page.removeprefix("# ")).stem: [line.removeprefix("mtrl ") for line in lines]
        for page, *lines in map(str.splitlines, sections)
    }


def read_blocks(page):
    return (HERE / "pages" / f"{page}.txt").read_text().split("# %%\n")


def read_example(name):
    return (HERE / "examples" / f"{name}.txt").read_text()


def read_today(path):
    return (ROOT / path).read_text() if (ROOT / path).exists() else ""


def todays_page(page):
    return read_today("README.md" if page == "README" else f"docs/{page}.md")


def todays_blocks(page):
    return re.findall(r"```python\n(.*?)```", todays_page(page), re.S)


def todays_commands(page):
    """Those that are a line of their own, without its comment."""
    text = re.sub(r" *\\\n *", " ", todays_page(page))
    return re.findall(r"^ *mtrl (.*?)(?: +#.*)?$", text, re.M)


def skip_if(identical, test):
    if identical:
        pytest.skip(f"Today's text is identical, and tests/{test}.py runs it.")


def run_command(command, smaller=""):
    """The output of a command as a shell would split it. No word here needs its spaces."""
    words = [word.replace(" ", "") for word in shlex.split(command)]
    return succeed(f"{' '.join(words)} {smaller}")


def run_python(code):
    Path("program.py").write_text(code)
    return runpy.run_path("program.py")


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def learned_rows(folder):
    return [row for row in read(f"{folder}/results.json")["rows"] if row["method"] == "learned"]


COMMANDS = read_commands()


@pytest.mark.parametrize("page", COMMANDS)
def test_the_commands_of_a_page_are_valid_configs(page):
    today = todays_commands(page) + re.findall(r"`mtrl ([^`]*)`", todays_page(page))
    changed = [command for command in COMMANDS[page] if command not in today]
    skip_if(not changed, "test_docs")
    for command in changed:
        overrides = shlex.split(command)
        if overrides[0] == "--multirun":
            overrides = [each.partition(",")[0] for each in overrides[1:]]
        if overrides[0] not in SUBCOMMANDS:
            check_job(compose(overrides))


def test_a_dry_run_counts_queries_and_stores_nothing():
    assert "queries" in run_command(COMMANDS["configuration"][0], "source.tasks=4")
    assert list(Path().rglob("results.json")) == []


@pytest.mark.slow
def test_gymnasiums_tables_make_a_family():
    run_command(COMMANDS["environments"][0], "source.samples=200 env.horizon=5 baselines=[]")
    (results,) = map(read, Path().rglob("results.json"))
    assert results["source"]["tasks"] == 2


@pytest.mark.slow
def test_a_run_serves_new_targets():
    learn, reuse = COMMANDS["runs"][:2]
    run_command(learn, f"{GRID} baselines=[]")
    run_command(reuse, f"{GRID_ENV} baselines=[] hydra.run.dir=new")
    results = read("new/results.json")
    assert results["source"]["queries"] == 0
    assert [row["queries"] for row in results["rows"]] == [50, 50]


@pytest.mark.slow
def test_a_sweep_leads_to_a_report():
    sweep, report = COMMANDS["reports"]
    run_command(sweep.replace("0,1,2,3,4", "0,1"), f"{MDP} baselines=[]")
    run_command(report)
    assert len({row["group"] for row in read_rows("outputs/samplers/report/summary.csv")}) == 2


@pytest.mark.slow
def test_a_limit_caps_all_calls_to_a_target():
    Path("my_sim.py").write_text(read_blocks("simulators")[0])
    _, learn, solve = COMMANDS["budgets"]
    run_command(learn, "source.samples=100 evaluation.episodes=0")
    run_command(solve, "hydra.run.dir=new")
    assert [row["queries"] for row in learned_rows("new")] == [20, 20]


def test_a_rehearsal_leads_to_a_forecast_and_then_to_bounds():
    family = read_blocks("rehearsal")[0]
    today = todays_blocks("rehearsal")[:1], todays_commands("rehearsal")
    skip_if(([family], COMMANDS["rehearsal"]) == today, "test_docs")
    Path("my_sim.py").write_text(family)
    learn, solve = COMMANDS["rehearsal"]
    smaller = "source.samples=300 rehearsal.tasks=2 rehearsal.episodes=16 evaluation.episodes=0"
    run_command(learn, smaller)
    run_command(solve)
    assert read("outputs/winds/results.json")["forecast"]
    assert [row["gap_bound"] > 0 for row in learned_rows("outputs/new")] == [True, True]


@pytest.mark.slow
def test_live_tasks_lead_to_an_agent():
    Path("my_envs.py").write_text(read_blocks("online")[0])
    smaller = "source.tasks=4 source.samples=60 target.tasks=1 evaluation.episodes=2"
    run_command(COMMANDS["online"][0], smaller)
    assert mtrl.load("outputs/lakes").agent(episodes=5).act(0) in range(4)


@pytest.mark.slow
def test_a_log_starts_live_targets():
    Path("my_envs.py").write_text(read_blocks("online")[0])
    _, learn, play = COMMANDS["online"]
    tasks = '--task {"success_rate":0.7} --task {"success_rate":0.9}'
    succeed(f"collect --gymnasium FrozenLake-v1 --episodes 40 --out old.csv {tasks}")
    run_command(learn, "representation=linear")
    run_command(play, "target.tasks=1 transfer.episodes=2 evaluation.episodes=2 hydra.run.dir=new")
    assert [len(row["returns"]) for row in learned_rows("new")][-1] == 2


@pytest.mark.slow
def test_an_untidy_export_leads_to_a_deployed_policy():
    example = read_example("untidy_export")
    commands = COMMANDS["logged-data"][:3]
    today = read_today("examples/untidy_export.py"), todays_commands("logged-data")[:3]
    skip_if((example, commands) == today, "test_docs")
    run_python(example)
    learn, predict, export = commands
    run_command(f"{learn} env.missing=[-999]")  # The upgrade step, as the log has that code.
    run_command(predict)
    run_command(export)
    jobs = {row["Line"]: row["job"] for row in read_rows("actions.csv")}
    assert (jobs["north"], jobs["east"]) == ("run", "overhaul")
    assert Path("policy.onnx").exists()


def test_collected_logs_lead_to_trials():
    old, states, learn, suggest, _, lakes = COMMANDS["logged-data"][3:]
    smaller = "env.observation_dim=24 source.tasks=4 --samples 100"
    run_command(old, smaller)
    run_command(states, smaller)
    run_command(learn, "env.horizon=3 representation=linear")
    run_command(suggest, "--count 20")
    assert len(read_rows("trials.csv")) == 20
    run_command(lakes, "--episodes 3")
    assert len({row["task"] for row in read_rows("lakes.csv")}) == 2


SLOW_PAGES = ["continuous"]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(path.stem, marks=pytest.mark.slow if path.stem in SLOW_PAGES else ())
        for path in sorted((HERE / "pages").iterdir())
    ],
)
@pytest.mark.slow
def test_the_python_of_a_page_runs(page):
    skip_if(read_blocks(page) == todays_blocks(page), "test_docs")
    code = "\n".join(read_blocks(page))
    for folder in set(re.findall(r'"(outputs/\w+)"', code)):
        succeed(f"{GRID} env.observation_dim=100 hydra.run.dir={folder}")
    run_python(code)


def test_a_log_without_propensities_gets_its_verdict_after_the_upgrade_step():
    (code,) = read_blocks("logged-data")
    upgraded = code.replace('episode_end="terminal"', 'episode_end="terminal", unconfounded=True')
    verdicts = [run_python(each)["advice"].estimate.verdict for each in (code, upgraded)]
    assert verdicts == ["unsure", "better"]


def test_the_library_example_solves_its_task():
    example = read_example("library")
    skip_if(example == read_today("examples/library.py"), "test_examples")
    assert run_python(example)["score"].normalized_gap < 0.03


SMALLER = {
    "custom_loss": f"{MDP} fitter.steps=20",
    "custom_method": MDP,
    "custom_module": f"{MDP} fitter.steps=20",
    "custom_sampler": GRID,
    "custom_simulator": "source.samples=100 evaluation.episodes=4 evaluation.source_tasks=0",
    "minigrid_crossing": "env.num_tasks=3 target.tasks=1 source.samples=80 transfer.episodes=1 "
    "evaluation.episodes=2",
}


@pytest.mark.parametrize("name", SMALLER)
def test_an_example_runs_by_the_command_in_its_docstring(name):
    example = read_example(name)
    skip_if(example == read_today(f"examples/{name}.py"), "test_examples")
    Path(f"{name}.py").write_text(example)
    command = ast.get_docstring(ast.parse(example)).partition("\nmtrl ")[2]
    rows = train(f"{command} {SMALLER[name]} baselines=[]", "run")["rows"]
    assert {row["method"] for row in rows} == {"learned"}
    assert all(row["value"] is not None for row in rows)
