"""A preset's set of runs: every variant at every seed, and then its report and figure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import as_completed
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import loky

from mtrl.cli.compose import compose, compose_variant
from mtrl.cli.main import prepare_process
from mtrl.cli.origin import Origin
from mtrl.cli.overrides import anchor_paths, key_of, without
from mtrl.core.errors import InputError, check_choice, check_float
from mtrl.core.processes import Pool
from mtrl.core.recipes import foreign_code
from mtrl.core.text import command_line
from mtrl.experiment import terminal
from mtrl.experiment.config import TRAINING_KEYS, Job, check_files, check_job
from mtrl.experiment.costs import totals
from mtrl.experiment.figures import FIGURES
from mtrl.experiment.resumption import check_edits, record_of
from mtrl.experiment.run import run
from mtrl.experiment.setup import prepare
from mtrl.report import read_runs, write_report
from mtrl.report.summary import choose_metric
from mtrl.runs.folder import FORMAT, claim, read_json, require_trust, write_json


@dataclass(frozen=True)
class Variant:
    """What runs at each seed. `lender` names the earlier variant whose features it takes."""

    name: str
    job: Job
    lender: str | None


def load_study(record: Mapping[str, Any], folder: Path, trust: bool) -> Job:
    """The job of the study in `folder`, whose study.json is `record`. This imports no code."""
    overrides = _check_overrides(f"overrides in {folder / 'study.json'}", record.get("overrides"))
    origin, overrides = Origin.split(overrides)
    # Composing imports code only through a search path, which a primary config can set too.
    require_trust(origin.flags, folder, trust)
    # The runs take features from each other without asking again.
    records = [*folder.glob("*/*/run.json"), *folder.glob("*/*/checkpoint/manifest.json")]
    require_trust(foreign_code([read_json(path) for path in records]), folder, trust)
    job = compose(overrides, origin)
    if not job.config.get("study"):
        raise InputError(f"{folder / 'study.json'} is damaged: its overrides give no study.")
    return job


def run_study(job: Job, folder: Path, home: Path | None, trust: bool) -> None:
    """Make the runs of `job.config["study"]` below `folder`. Those that are finished are kept.

    Relative paths start from `home`, if the job has left that folder.
    """
    study = job.config["study"]
    figure = study["figure"] and check_choice("study.figure", study["figure"], FIGURES)
    gap = check_float("study.gap", study["gap"])
    seeds = range(job.config["seed"], job.config["seed"] + study["seeds"])
    variants = [_compose_variant(job, name, home) for name in study["variants"]]
    foreign = list(foreign_code([variant.job.config for variant in variants]))
    require_trust(foreign, folder, trust)
    screen = terminal.console()
    terminal.show_notes(screen, "Note", job.notes)
    if job.config["dry_run"]:
        _show_costs(variants, len(seeds))
        return

    with claim(folder):
        overrides = [*job.flags, *without(job.overrides, ["trust", "allow_edits"])]
        marker = folder / "study.json"
        record: dict[str, Any] = {"overrides": overrides, "status": "running"}
        earlier = read_json(marker) if marker.exists() else record
        if (folder / "run.json").exists() or earlier | record != earlier:
            raise InputError(
                f"{folder} already holds other or finished results. Choose another hydra.run.dir."
            )
        if not job.config["allow_edits"]:
            _refuse_edits(variants, folder)
        record = {"format": FORMAT, "foreign": bool(foreign or job.flags), **record}
        write_json(marker, record)
        # One thread each, so that the results do not depend on the number of workers.
        pool = Pool(min(study["workers"] or loky.cpu_count(), len(seeds)), prepare_process)
        with terminal.progress_bars(screen) as bars, closing(pool), pool.watching("a seed"):
            bar = bars.add_task(f"Seeds of {len(variants)} runs each", total=len(seeds))
            futures = [pool.submit(_run_seed, variants, seed, folder) for seed in seeds]
            for future in as_completed(futures):
                future.result()
                bars.advance(bar)
        write_report([folder], folder / "report", gap=gap)
        finished = read_runs([folder])[0]
        if choose_metric(finished) == "queries":  # No policy was scored, so there is no gap.
            figure = None
        if figure:
            FIGURES[figure](finished, folder / figure)
        write_json(marker, {**record, "status": "finished"})
    stem = folder / (figure or "report/curves")
    screen.print(f"\nFigure:      {stem}.png (and .pdf)", soft_wrap=True)
    screen.print(f"TensorBoard: tensorboard --logdir {command_line([folder])}", soft_wrap=True)


def _check_overrides(key: str, overrides: object) -> list[str]:
    if not isinstance(overrides, list) or not all(isinstance(each, str) for each in overrides):
        raise InputError(f"{key} is {overrides!r}; it must be a list of KEY=VALUE.")
    return overrides


def _compose_variant(study: Job, name: str, home: Path | None) -> Variant:
    """The variant's overrides win over the study's files, and the command line wins over both."""
    key = f"study.variants.{name}"
    variants = study.config["study"]["variants"]
    entry = variants[name] if isinstance(variants[name], dict) else {}
    overrides = _check_overrides(f"{key}.overrides", entry.get("overrides"))
    if any(key_of(each).startswith("hydra") for each in overrides):
        raise InputError(f"{key}.overrides has a key of Hydra's, which only the study can set.")
    if name == ".." or Path(str(name)).parts != (name,):
        raise InputError(f"{key} must have a name that a folder can have.")
    lender = entry.get("features")
    if lender and lender not in list(variants)[: list(variants).index(name)]:
        raise InputError(f"{key}.features is {lender!r}; it must name an earlier variant.")

    common = without(study.overrides, ["experiment", "study", "seed"])
    if lender:
        common = without(common, [*TRAINING_KEYS, "rehearsal"])
    overrides = [each for each in overrides if key_of(each) not in map(key_of, common)]
    job = compose_variant(study, [*overrides, *common])
    job.config["label"] = entry.get("label", name)
    job.config["allow_edits"] = study.config["allow_edits"]
    job.config["pretrained"] = None  # Only a lender gives that.
    # A built-in study of a built-in simulator is cheap to repeat, and its journals would be large.
    if not (study.written or "target.journal" in job.given or any(foreign_code(job.config["env"]))):
        job.config["target"]["journal"] = False
    check_job(job)
    check_files(job, pretrained=bool(lender))
    anchor_paths(job.config, home)
    return Variant(name, job, lender)


def _show_costs(variants: Sequence[Variant], seeds: int) -> None:
    counts = Counter[str]()
    for variant in variants:
        setup = prepare(variant.job)
        with setup.env.resources:
            counts.update(totals(setup) | ({"source": 0} if variant.lender else {}))
    for kind, count in counts.items():
        print(f"{kind} queries: {seeds * count:,}")


def _refuse_edits(variants: Sequence[Variant], folder: Path) -> None:
    """Refuse to add runs to those that the user's code has made, if it has changed since."""
    for variant in variants:
        if variant.lender:  # That ran earlier, with the same code.
            continue
        records = map(read_json, (folder / variant.name).glob("*/run.json"))
        if made := [each for each in records if each.get("code") or each.get("imports")]:
            setup = prepare(variant.job, earlier=made[0])
            with setup.env.resources:
                for earlier in made:
                    now = record_of(setup, earlier.get("imports", ()))
                    check_edits(now, earlier, folder, allowed=False)


def _run_seed(variants: Sequence[Variant], seed: int, folder: Path) -> None:
    for variant in variants:
        job = variant.job
        record_file = folder / variant.name / str(seed) / "run.json"
        if record_file.exists() and read_json(record_file)["status"] == "finished":
            continue
        pretrained = variant.lender and str((folder / variant.lender / str(seed)).resolve())
        settings = {"seed": seed, "pretrained": pretrained, "trust": True}
        run(replace(job, config=job.config | settings), record_file.parent, quiet=True)
