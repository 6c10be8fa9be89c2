"""`mtrl --help`. Hydra's own takes twice as long, and shows values before they are resolved."""

from collections.abc import Sequence

from omegaconf import OmegaConf

from mtrl.cli.compose import explaining, hydra_config, plain_config
from mtrl.cli.origin import Origin

_USAGE = """\
mtrl learns shared features from cheap tasks, then solves a new task in few queries.

  mtrl [KEY=VALUE ...]               train, transfer and evaluate
  mtrl --multirun seed=0,1,2 ...     a sweep
  mtrl -cd DIR -cn NAME ...          take your own YAML files from DIR
  torchrun ... -m mtrl ...           one run over several processes
  mtrl report DIR ...                aggregate runs into tables and figures
  mtrl suggest RUN ...               choose the trials to run next
  mtrl collect ...                   write logged transitions
  mtrl predict RUN STATES ...        write a policy's actions for a file of states
  mtrl export RUN ...                write a policy as an ONNX model
"""


def show_help(overrides: Sequence[str], origin: Origin) -> None:
    """Print the usage, each group's options, and the settings that `overrides` would give."""
    with explaining(overrides, origin):
        settings = plain_config(hydra_config(overrides, origin))
    print(f"{_USAGE}\n== Options: GROUP=OPTION ==\n")
    loader = origin.loader()
    for group in sorted(set(loader.list_groups("")) - {"hydra"}):
        if options := loader.get_group_options(group):
            print(f"{group}: {', '.join(options)}")
    print("\n== Settings: KEY=VALUE; add --help to any command to see its own ==\n")
    print(OmegaConf.to_yaml(settings), end="")
