"""`mtrl render RUN`: write an episode of a policy as a GIF."""

from pathlib import Path

from mtrl.cli.deploy import parser_for, position_of
from mtrl.core.atomic import check_new


def main(argv: list[str]) -> None:
    """Run the subcommand on the arguments that follow its name."""
    parser = parser_for(
        "render",
        "Play one episode of a policy in its live env, and write it as a GIF. Its steps are not "
        "counted in the run's cost, nor held to target.limit.",
    )
    parser.add_argument(
        "--out", type=Path, default=Path("policy.gif"), metavar="FILE", help="a new .gif file"
    )
    parser.add_argument("--seed", type=int, default=0, help="decides the episode's start")
    args = parser.parse_args(argv)
    check_new(args.out, (".gif",))

    # Imported late, so that help and usage errors are instant.
    from mtrl.experiment.render import render
    from mtrl.runs.checkpoint import load_run

    run = load_run(args.run, trust=args.trust)
    position = position_of(run, args.method, args.task)
    steps, value = render(run, position, args.method, args.seed, args.out.expanduser(), args.trust)
    print(f"Wrote {args.out}: an episode of {steps:,} steps, with a return of {value:.4g}.")
