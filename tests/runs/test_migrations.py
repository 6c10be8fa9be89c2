"""What is stored decides what is opened: no default has a say, and nothing is learned anew."""

import inspect
import json
import re
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import safetensors.torch
import torch

import mtrl
from mtrl.models.choice import MODELS
from mtrl.runs.checkpoint import KNOWLEDGE
from mtrl.runs.codecs import restore
from mtrl.runs.folder import read_json, resume_command
from mtrl.runs.migrations.settings import former_hyperparameters
from tests.fixtures import live, sliders
from tests.fixtures.commands import MDP, ROOT, editing, succeed

FIXTURES = ROOT / "tests/fixtures"
OLD = [
    *(f"format_1/{name}" for name in ("linear", "mlp", "paper", "run")),
    *(f"format_2/{name}" for name in ("linear", "radial", "doses", "rings", "sliders")),
]
_LIVE = "env=episodic env.num_tasks=12 target.tasks=1 transfer.episodes=1 evaluation.episodes=0"
COMMANDS = {
    "linear": f"{MDP} model.beam_width=7",
    "tabular": f"{_LIVE} env.make=tests.fixtures.live.ring env.horizon=8 source.tasks=4 "
    "source.samples=48 model.prior_folds=3",
    "neural": f"{_LIVE} env.make=tests.fixtures.sliders.slider env.horizon=12 source.tasks=3 "
    "source.samples=36 model.min_updates=5 model.actor_critic_width=8",
}
_LEARNING = re.compile(
    r"\.(learning|fitters|induction|sweeps|training|adaptation|clustering|driver)\b"
    r"|:_?(fit|learn|train|count_visits)(_|$)"
)


@contextmanager
def learning_calls():
    """The set of mtrl's learning functions that the block calls, as `module:name`."""
    called = set()

    def watch(frame, event, argument):
        name = f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}"
        is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED  # And no module or class body.
        if is_function and name.startswith("mtrl.") and _LEARNING.search(name):
            called.add(name)

    earlier = sys.gettrace()
    sys.settrace(watch)
    try:
        yield called
    finally:
        sys.settrace(earlier)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A folder with a new run of each model, by its name."""
    folder = tmp_path_factory.mktemp("runs")
    for name, command in COMMANDS.items():
        succeed(f"model={name} {command} baselines=[] hydra.run.dir={folder / name}")
    return folder


def stored_kinds(path):
    structure = json.loads(safetensors.torch.load_file(path)["structure"].numpy().tobytes())
    return [each["kind"] for each in structure["objects"]]


@pytest.mark.parametrize("folder", OLD)
def test_opening_an_old_run_learns_nothing(folder):
    with learning_calls() as called:
        run = mtrl.load(FIXTURES / folder)
        run.policy()
        assert run.knowledge.num_sources > 1
    assert called == set()


@pytest.mark.parametrize(
    ("folder", "use", "function"),
    [
        ("format_1/linear", lambda priors: priors["linear"].stages[1], "learn_prior"),
        ("format_2/rings", lambda priors: priors["tabular"].complete(), "learn_table_prior"),
    ],
    ids=["linear", "tabular"],
)
def test_a_prior_that_an_old_run_lacks_is_learned_once_when_it_is_needed(folder, use, function):
    priors = mtrl.load(FIXTURES / folder).knowledge.priors
    with learning_calls() as first:
        use(priors)
    with learning_calls() as second:
        use(priors)
    assert function in {name.partition(":")[2] for name in first}
    assert second == set()


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.slow
def test_opening_a_new_run_and_its_policies_learns_nothing(name, runs):
    with learning_calls() as called:
        run = mtrl.load(runs / name)
        run.knowledge.priors[name].complete()
        for method in ("learned", "zero_shot", "source"):
            run.policy(0, method)
    assert called == set()


@pytest.mark.slow
def test_a_tabular_run_stores_its_learned_prior(runs):
    assert stored_kinds(runs / "tabular" / KNOWLEDGE).count("TablePrior") == 1


@pytest.mark.parametrize("name", ["tabular", "neural"])
def test_starting_an_agent_and_opening_a_saved_one_learn_nothing(name, runs):
    with learning_calls() as starting:
        agent = mtrl.load(runs / name).agent()
    if name == "tabular":
        live.play(agent, live.ring(14), 1, 8)
    else:
        sliders.play(agent, sliders.slider(14))
    agent.save("agent")
    with learning_calls() as opening:
        mtrl.load("agent").agent()
    assert starting == opening == set()


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("linear", {"beam_width": 7}),
        ("tabular", {"prior_folds": 3}),
        ("neural", {"min_updates": 5, "actor_critic_width": 8}),
    ],
    ids=list(COMMANDS),
)
def test_a_new_run_stores_all_of_its_hyperparameters_once(name, changed, runs):
    kind = MODELS[name].config_type
    config = mtrl.load(runs / name).knowledge.priors[name].model.config
    assert config == kind(**changed)
    assert config.model_fields_set == set(kind.model_fields)
    assert stored_kinds(runs / name / KNOWLEDGE).count(kind.__name__) == 1


@pytest.mark.parametrize("name", MODELS)
def test_the_old_formats_have_a_value_for_every_hyperparameter(name):
    assert set(former_hyperparameters(name)) == set(MODELS[name].config_type.model_fields)


@pytest.mark.parametrize("folder", OLD)
def test_an_old_model_takes_no_value_from_the_defaults(folder):
    for prior in mtrl.load(FIXTURES / folder).knowledge.priors.values():
        assert prior.model.config.model_fields_set == set(prior.model.config_type.model_fields)


@pytest.mark.parametrize("folder", ["format_1/linear", "format_2/linear"])
def test_an_old_prior_takes_no_setting_from_the_defaults(folder):
    config = mtrl.load(FIXTURES / folder).knowledge.priors["linear"].stages[1].config
    assert config.model_fields_set == set(type(config).model_fields)
    assert (config.beam_width, config.dissimilar_probability) == (32, 1e-3)


@pytest.mark.parametrize("version", [1, 2])
def test_a_q_function_with_a_tremble_gives_the_q_values_of_its_heads(version):
    q = mtrl.load(FIXTURES / "format_2/linear").policy(0, "source").levels[0]
    observations = torch.eye(10)
    opened = restore(version, "QFunction", vars(q) | {"tremble": 0.3})
    assert torch.equal(opened.at(observations), q.at(observations))


def test_a_run_that_used_a_tremble_says_that_it_resumes_without_it():
    shutil.copytree(FIXTURES / "format_1/cut_paper", Path("run"))
    with editing("run/run.json") as record:
        record["config"]["trainer"]["tremble"] = 0.1
    assert "trainer.tremble was 0.1. It no longer exists" in succeed("resume=run")


@pytest.mark.parametrize(("name", "ending"), [("cut_queries", " trust=true"), ("cut_mlp", "")])
def test_format_1_needs_trust_where_it_has_the_digest_of_some_code(name, ending):
    record = read_json(FIXTURES / "format_1" / name / "run.json")
    assert resume_command(Path("run"), record) == f"mtrl resume=run{ending}"
