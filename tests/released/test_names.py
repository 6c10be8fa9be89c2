"""The names, arguments and settings that the release documented still exist."""

import inspect
import pkgutil
import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from tests.fixtures.commands import succeed

# Deliberate removals, as patterns. Each has its upgrade step in CHANGELOG.md.
REMOVED = [
    "*.tremble",
    "mtrl.methods.Method.continuous",
    "mtrl.data.tasks",
    # No built-in family set these.
    "env.recommended.batch_size",
    "env.recommended.blocks",
    "env.recommended.dropout",
    "env.recommended.hidden",
    "env.recommended.lr",
    "env.recommended.network_dim",
    "env.recommended.next_sweeps",
    "env.recommended.next_targets",
    "env.recommended.outcomes",
    "env.recommended.steps",
    "env.recommended.sweeps",
]

# The key to which each name under `env.recommended` gave a default, under a choice that has it.
RECOMMENDED = {
    "representation=mlp": {
        "baselines": "baselines",
        "tasks": "source.tasks",
        "samples": "source.samples",
        "targets": "target.tasks",
        "rollouts": "evaluation.episodes",
        "queries": "transfer.queries",
        "caution": "transfer.caution",
        "impatience": "transfer.impatience",
        "tremble": "transfer.tremble",
        "outcomes": "transfer.outcomes",
        "sweeps": "trainer.sweeps",
        "next_targets": "trainer.next_targets",
        "next_sweeps": "trainer.next_sweeps",
        "steps": "fitter.steps",
        "batch_size": "fitter.batch_size",
        "lr": "fitter.optimizer.lr",
        "network_dim": "representation.dim",
        "hidden": "representation.hidden",
        "dropout": "representation.dropout",
        "blocks": "representation.blocks",
    },
    "transfer=online": {"episodes": "transfer.episodes"},
}


def is_promised(name):
    return not any(fnmatchcase(name, pattern) for pattern in REMOVED)


def read_entries(file):
    """The other words of each line, by its first."""
    lines = (Path(__file__).parent / file).read_text().splitlines()
    rows = [line.split() for line in lines if not line.startswith("#")]
    return {first: others for first, *others in rows}


def missing_from(name, arguments):
    """`name` if it cannot be imported, or else those of its `arguments` that are gone."""
    # The colon ends the package's name: `coverage` is a function, which hides a module.
    path = re.sub(r"^(mtrl(?:\.[a-z]+)?)\.", r"\1:", name)
    try:
        item = pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return [name]
    parameters = inspect.signature(item).parameters.values() if arguments else ()
    keywords = [each.name for each in parameters if each.kind is not each.POSITIONAL_ONLY]
    return [f"{name}.{argument}" for argument in arguments if argument not in keywords]


def has_key(config, key):
    for part in key.split("."):
        if not isinstance(config, dict) or part not in config:
            return False
        config = config[part]
    return True


def test_the_documented_names_import_and_take_their_keywords():
    entries = read_entries("api.txt").items()
    missing = [each for name, arguments in entries for each in missing_from(name, arguments)]
    assert list(filter(is_promised, missing)) == []


@pytest.mark.parametrize("choice", read_entries("settings.txt"))
@pytest.mark.slow
def test_a_choice_of_a_config_group_has_its_keys(choice):
    keys = read_entries("settings.txt")[choice]
    if choice == "config":
        shown = succeed("--cfg job")
    else:
        shown = succeed(f"--cfg job {choice}")
        keys = [f"{choice.partition('=')[0]}.{key}" for key in keys]
    config = OmegaConf.to_container(OmegaConf.create(shown))
    assert [key for key in keys if is_promised(key) and not has_key(config, key)] == []


@pytest.mark.parametrize("choice", RECOMMENDED)
def test_a_familys_recommendations_become_the_defaults(choice):
    names = [name for name in RECOMMENDED[choice] if is_promised(f"env.recommended.{name}")]
    numbers = {name: number for number, name in enumerate(names, 701)}
    overrides = " ".join(f"++env.recommended.{name}={numbers[name]}" for name in names)
    config = OmegaConf.create(succeed(f"--cfg job --resolve {choice} {overrides}"))
    assert {name: OmegaConf.select(config, RECOMMENDED[choice][name]) for name in names} == numbers
