"""`mtrl suggest RUN`: choose the trials to run next."""

import argparse
from pathlib import Path

from mtrl.core.atomic import check_new
from mtrl.core.errors import check_int
from mtrl.core.text import printable


def main(argv: list[str]) -> None:
    """Run the subcommand on the arguments that follow its name."""
    parser = argparse.ArgumentParser(
        prog="mtrl suggest",
        description="Write the most informative state-action pairs for a new task, in order, as a "
        "CSV file with empty outcome columns. Fill it in, "
        "and pass it as env.target with pretrained=RUN.",
    )
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="the run that learned the features")
    add("--candidates", type=Path, required=True, metavar="FILE", help="the states you could try")
    add("--count", type=int, required=True, metavar="K", help="how many trials")
    add("--have", type=Path, metavar="FILE", help="the new task's transitions so far")
    add("--episode-end", choices=["terminal", "cutoff"], help="as env.episode_end, for --have")
    add("--out", type=Path, required=True, metavar="FILE", help="a new CSV file")
    add("--trust", action="store_true", help="import the module that the run names")
    args = parser.parse_args(argv)
    check_int("--count", args.count, maximum=100_000)
    check_new(args.out, (".csv",))

    # Imported late, so that help and usage errors are instant.
    from mtrl.experiment.suggest import suggest

    for line in suggest(
        args.run, args.candidates, args.count, args.have, args.episode_end, args.out, args.trust
    ):
        print(printable(line))
