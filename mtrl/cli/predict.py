"""`mtrl predict RUN`: write a policy's actions for a file of states."""

import io
import sys
from pathlib import Path

from mtrl.cli.deploy import open_policies, parser_for
from mtrl.core.atomic import check_new
from mtrl.core.text import printable


def main(argv: list[str]) -> None:
    """Run the subcommand on the arguments that follow its name."""
    parser = parser_for(
        "predict",
        "Write each state of a file with the policy's action, as CSV. The file's task and level "
        "columns choose the policy of each row.",
    )
    parser.add_argument("states", metavar="STATES", help="a file with one state in each row")
    parser.add_argument("--level", type=int, help="that of all rows; by default their own, or 1")
    parser.add_argument("--out", type=Path, metavar="FILE", help="a new CSV file (default: print)")
    parser.add_argument(
        "--mask",
        action="store_true",
        help="take only actions that the columns action_mask_0, action_mask_1, ... allow",
    )
    args = parser.parse_args(argv)
    if args.out is not None:
        check_new(args.out, (".csv",))

    # Imported late, so that help and usage errors are instant.
    from mtrl.deploy.predict import masks_in, predictions
    from mtrl.files import read_states
    from mtrl.files.csv_writer import write_csv, write_rows

    policies = open_policies(args)
    states = read_states(args.states, policies.layout)
    for note in states.notes:
        print(printable(f"Note: {note}"), file=sys.stderr)
    columns = predictions(
        states,
        policies.layout,
        policies.policy_for,
        by_row=args.task is None and bool(policies.task_names),
        task=args.task,
        level=args.level,
        masks=masks_in(states, policies.layout) if args.mask else None,
    )
    if args.out is None:
        write_rows(text := io.BytesIO(), columns)
        table = text.getvalue().decode()
        print(printable(table.replace("\r\n", "\n")) if sys.stdout.isatty() else table, end="")
    else:
        write_csv(args.out.expanduser(), columns)
        print(f"Wrote {len(states):,} actions to {args.out}.")
