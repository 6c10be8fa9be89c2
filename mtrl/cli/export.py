"""`mtrl export RUN`: write a policy as an ONNX file."""

from pathlib import Path

from mtrl.cli.deploy import parser_for, policy_of
from mtrl.core.atomic import check_new
from mtrl.files.names import listing


def main(argv: list[str]) -> None:
    """Run the subcommand on the arguments that follow its name."""
    parser = parser_for(
        "export",
        "Write a policy as an ONNX model, with all its preprocessing. The inputs are observations "
        "(float32, [B, ...]) and level (an int64 scalar from 1), and the output is actions.",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="a new .onnx file")
    args = parser.parse_args(argv)
    check_new(args.out, (".onnx",))

    # Imported late, so that help and usage errors are instant.
    from mtrl.deploy.export import export, input_names
    from mtrl.runs.checkpoint import load_run

    run = load_run(args.run, trust=args.trust)
    export(policy_of(run, args.method, args.task), run.layout, args.out.expanduser())
    print(f"Wrote {args.out}. An observation has the shape {list(run.layout.observation_shape)}.")
    if names := input_names(run.layout):
        print(f"Its numbers are {listing(names, most=50)}.")
    if run.layout.action_names and run.layout.box is None:
        labels = listing(run.layout.action_names, most=50)
        print(f"Actions from {run.layout.first_action} stand for {labels}.")
