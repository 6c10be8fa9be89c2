"""`mtrl collect`: write logged transitions."""

import argparse
import json
from pathlib import Path

from mtrl.cli.compose import compose
from mtrl.cli.origin import Origin
from mtrl.core.atomic import check_new
from mtrl.core.errors import InputError, check_int
from mtrl.experiment.config import check_job

_USED = ("env", "seed", "source.tasks", "target.tasks")


def main(argv: list[str]) -> None:
    """Run the subcommand on the arguments that follow its name."""
    parser = argparse.ArgumentParser(
        prog="mtrl collect",
        description="Write transitions under uniformly random actions, from a family of mtrl or "
        "from any Gymnasium env with Discrete or Box actions.",
    )
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help=f"the family, by {', '.join(_USED)}")
    add("--out", type=Path, required=True, metavar="FILE", help="a new .csv or .npz file")
    amount = parser.add_mutually_exclusive_group(required=True)
    amount.add_argument("--samples", type=int, metavar="N", help="query N pairs of each task")
    amount.add_argument("--episodes", type=int, metavar="E", help="play E episodes of each task")
    add("--targets", action="store_true", help="the family's targets, in place of its sources")
    add("--gymnasium", metavar="ID", help="play this Gymnasium env instead of a family")
    add("--task", action="append", metavar="JSON", help="that env's arguments, once for each task")
    add("--max-steps", type=int, metavar="M", help="cut episodes off (the env's limit, or 1000)")
    origin, argv = Origin.split(argv)
    args = parser.parse_intermixed_args(argv)
    check_new(args.out, (".csv", ".npz"))
    for name in ("samples", "episodes", "max_steps"):
        if getattr(args, name) is not None:
            check_int(f"--{name.replace('_', '-')}", getattr(args, name), maximum=10**8)
    if args.samples is not None and (args.gymnasium or args.max_steps):
        raise InputError("--gymnasium and --max-steps go with --episodes, not with --samples.")
    if (args.task and not args.gymnasium) or (args.targets and args.gymnasium):
        raise InputError("--task goes with --gymnasium, and --targets with a family.")

    job = compose(args.overrides, origin)
    used = ("seed",) if args.gymnasium else _USED
    unused = [key for key in job.given if key not in used and key.split(".")[0] not in used]
    job.refuse(unused, "on this collection")
    check_job(job)
    # Imported late, so that usage errors are instant.
    from mtrl.experiment import collect
    from mtrl.files import write_log

    if args.gymnasium:
        tasks = [_arguments(text) for text in args.task or ["{}"]]
        log = collect.from_gymnasium(
            args.gymnasium, tasks, args.episodes, args.max_steps, job.config["seed"]
        )
    else:
        log = collect.from_family(job, args.targets, args.samples, args.episodes, args.max_steps)
    write_log(args.out, log)
    tasks_written = f"{len(log.task_names)} task{'s' if log.task_names[1:] else ''}"
    print(f"Wrote {len(log):,} transitions of {tasks_written} to {args.out}.")
    if args.episodes:
        print(f"The mean return of an episode is {log.episode_returns()[1].mean():.4g}.")


def _arguments(text: str) -> dict[str, object]:
    try:
        return {**json.loads(text)}
    except (TypeError, ValueError):
        raise InputError(
            f"""--task is {text!r}; it must be a JSON object, such as '{{"is_slippery": false}}'."""
        ) from None
