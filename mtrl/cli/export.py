"""`mtrl export RUN`: write a policy as an ONNX file."""

from pathlib import Path

from mtrl.cli.deploy import open_policies, parser_for
from mtrl.core.atomic import check_new
from mtrl.files.names import listing


def main(argv: list[str]) -> None:
    """Run the subcommand on the arguments that follow its name."""
    parser = parser_for(
        "export",
        "Write a policy as an ONNX model, with all its preprocessing. The inputs are observations "
        "[B, ...] and level (an int64 scalar from 1), and the output is actions.",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="a new .onnx file")
    parser.add_argument(
        "--mask", action="store_true", help="add the input mask (bool, [B, A]) of allowed actions"
    )
    parser.add_argument(
        "--multitask",
        action="store_true",
        help="write all sources' policies as one model, with the input task (int64, [B])",
    )
    args = parser.parse_args(argv)
    if args.multitask and (args.task is not None or args.method not in ("learned", "source")):
        parser.error("--multitask takes all sources, so leave out --task and --method")
    check_new(args.out, (".onnx",))

    # Imported late, so that help and usage errors are instant.
    from mtrl.deploy.export import export, input_names, input_type
    from mtrl.runs.checkpoint import load_run

    if args.multitask:
        run = load_run(args.run, trust=args.trust)
        layout, multitask = run.layout, run.multitask_policy()
        export(multitask, args.out.expanduser(), masked=args.mask)
        print(f"Counting from 0, the tasks are {listing(multitask.names, most=50)}.")
    else:
        policies = open_policies(args)
        layout = policies.layout
        export(policies.policy_for(args.task), args.out.expanduser(), masked=args.mask)
    shape = list(layout.observation_shape)
    print(f"Wrote {args.out}. An observation has the shape {shape}, in {input_type(layout)}.")
    if names := input_names(layout):
        print(f"Its numbers are {listing(names, most=50)}.")
    if layout.action_names:
        labels = listing(layout.action_names, most=50)
        print(f"Counting from {layout.first_action}, the actions are {labels}.")
