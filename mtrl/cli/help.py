"""`mtrl --help`. Hydra's own takes twice as long, and shows values before they are resolved."""

from collections.abc import Sequence

from omegaconf import OmegaConf

from mtrl.cli.compose import CONFIG_FOLDER, explaining, hydra_config, plain_config

_USAGE = """\
mtrl learns shared features from cheap tasks, then solves a new task in few queries.

  mtrl [KEY=VALUE ...]               train, transfer and evaluate
  mtrl --multirun seed=0,1,2 ...     a sweep
  mtrl report DIR ...                aggregate runs into tables and figures
  mtrl suggest RUN ...               choose the trials to run next
  mtrl collect ...                   write logged transitions
  mtrl predict RUN STATES ...        write a policy's actions for a file of states
  mtrl export RUN ...                write a policy as an ONNX model
"""


def show_help(overrides: Sequence[str]) -> None:
    """Print the usage, each group's options, and the settings that `overrides` would give."""
    with explaining(overrides):
        settings = plain_config(hydra_config(overrides))
    print(f"{_USAGE}\n== Options: GROUP=OPTION ==\n")
    for group in sorted(CONFIG_FOLDER.iterdir()):
        if options := sorted(path.stem for path in group.glob("*.yaml")):
            print(f"{group.name}: {', '.join(options)}")
    print("\n== Settings: KEY=VALUE; add --help to any command to see its own ==\n")
    print(OmegaConf.to_yaml(settings), end="")
