"""`mtrl report DIR…`: aggregate runs and sweeps."""

import argparse
from pathlib import Path


def main(argv: list[str]) -> None:
    """Run the subcommand on the arguments that follow its name."""
    parser = argparse.ArgumentParser(
        prog="mtrl report",
        description="Group runs by the settings that differ, and report each group over its seeds: "
        "tables in the terminal and as CSV, and learning curves and the forecast as PNG and PDF.",
    )
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="DIR", help="a run, or any folder above runs")
    add("--out", type=Path, help="where the files go (default: report/ inside the first DIR)")
    add("--metric", help="a key of the rows of results.json (default: normalized_gap, if known)")
    add("--gap", type=float, default=0.05, help="report the queries to reach it (%(default)s)")
    add("--x", choices=["queries", "budget"], default="queries", help="the curves' horizontal axis")
    add("--title", help="the figures' title")
    args = parser.parse_intermixed_args(argv)

    # Imported late, so that help and usage errors are instant.
    from mtrl.report import write_report

    out = args.out or args.folders[0] / "report"
    write_report(args.folders, out, metric=args.metric, gap=args.gap, x=args.x, title=args.title)
