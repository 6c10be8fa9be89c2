"""A preset's set of runs: every variant at every seed, and then its report and figure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import as_completed
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import loky

from mtrl.cli.compose import compose, key_of
from mtrl.cli.main import prepare_process
from mtrl.cli.origin import Origin
from mtrl.cli.paths import anchor_paths
from mtrl.core.errors import InputError, check_choice, check_float
from mtrl.core.processes import Pool
from mtrl.core.recipes import foreign_code
from mtrl.core.text import command_line
from mtrl.experiment import terminal
from mtrl.experiment.config import TRAINING_KEYS, Job, check_files, check_job
from mtrl.experiment.costs import totals
from mtrl.experiment.figures import FIGURES
from mtrl.experiment.resumption import check_edits
from mtrl.experiment.run import run
from mtrl.experiment.setup import prepare
from mtrl.report import read_runs, write_report
from mtrl.report.summary import choose_metric
from mtrl.runs.folder import FORMAT, claim, read_json, write_json


def run_study(job: Job, folder: Path, home: Path | None) -> None:
    """Make the runs of `job.config["study"]` below `folder`. Those that are finished are kept.

    Relative paths start from `home`, if the job has left that folder.
    """
    study, screen = job.config["study"], terminal.console()
    figure = study["figure"] and check_choice("study.figure", study["figure"], FIGURES)
    gap = check_float("study.gap", study["gap"])
    seeds = range(job.config["seed"], job.config["seed"] + study["seeds"])
    common = _without(job.overrides, ("experiment", "study", "seed"))
    _check_variants(study["variants"])
    runs = {name: _variant(job, name, each, common) for name, each in study["variants"].items()}
    for own, _ in runs.values():
        own.config["allow_edits"] = job.config["allow_edits"]
        if home:
            anchor_paths(own.config, home)
    if job.config["dry_run"]:
        _show_costs(runs, len(seeds))
        return

    with claim(folder):
        kept = [*job.flags, *_without(job.overrides, ["trust", "allow_edits"])]
        marker = folder / "study.json"
        record = {"format": FORMAT, "overrides": kept, "status": "running"}
        earlier = read_json(marker) | {"format": FORMAT} if marker.exists() else record
        if (folder / "run.json").exists() or earlier != record:
            raise InputError(
                f"{folder} already holds other or finished results. Choose another hydra.run.dir."
            )
        if not job.config["allow_edits"]:
            _refuse_edits(runs, folder)
        write_json(marker, record)
        # One thread each, so that the results do not depend on the number of workers.
        pool = Pool(min(study["workers"] or loky.cpu_count(), len(seeds)), prepare_process)
        with terminal.progress_bars(screen) as bars, closing(pool), pool.watching("a seed"):
            bar = bars.add_task(f"Seeds of {len(runs)} runs each", total=len(seeds))
            for future in as_completed([pool.submit(_run_seed, runs, s, folder) for s in seeds]):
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


def _without(overrides: Sequence[str], sections: Sequence[str]) -> list[str]:
    return [each for each in overrides if key_of(each).split(".")[0] not in sections]


def _check_variants(variants: Mapping[str, Any]) -> None:
    for place, (name, variant) in enumerate(variants.items()):
        key, own = f"study.variants.{name}", variant if isinstance(variant, dict) else {}
        overrides, origin = own.get("overrides"), own.get("features")
        if not isinstance(overrides, list) or not all(isinstance(x, str) for x in overrides):
            raise InputError(f"{key}.overrides is {overrides!r}; it must be a list of KEY=VALUE.")
        if origin and origin not in [*variants][:place]:
            raise InputError(f"{key}.features is {origin!r}; it must name an earlier variant.")


def _variant(
    study: Job, name: str, variant: dict[str, Any], common: list[str]
) -> tuple[Job, str | None]:
    """A variant's job, and the variant that lends it features. The user's overrides win."""
    if origin := variant.get("features"):
        common = _without(common, [*TRAINING_KEYS, "rehearsal"])
    own = [each for each in variant["overrides"] if key_of(each) not in map(key_of, common)]
    job = compose([*own, *common], Origin.split(study.flags)[0])
    # The user's primary config may be what names the preset, or may hold the study itself.
    job.config["study"] = None
    job.config["label"] = variant.get("label", name)
    check_job(job)
    check_files(job, pretrained=bool(origin))
    return job, origin


def _show_costs(runs: Mapping[str, tuple[Job, str | None]], seeds: int) -> None:
    counts = Counter[str]()
    for job, origin in runs.values():
        setup = prepare(job)
        with setup.env.resources:
            counts.update(totals(setup) | ({"source": 0} if origin else {}))
    for kind, count in counts.items():
        print(f"{kind} queries: {seeds * count:,}")


def _refuse_edits(runs: Mapping[str, tuple[Job, str | None]], folder: Path) -> None:
    """Refuse to add runs to those that the user's code has made, if it has changed since."""
    for name, (job, origin) in runs.items():
        if origin:  # The variant that lends it features ran earlier, with the same code.
            continue
        records = map(read_json, (folder / name).glob("*/run.json"))
        if made := [each for each in records if each.get("code") or each.get("imports")]:
            setup = prepare(job)
            with setup.env.resources:
                for earlier in made:
                    now = setup.record(earlier.get("imports", ()))
                    check_edits(now, earlier, folder, allowed=False)


def _run_seed(runs: Mapping[str, tuple[Job, str | None]], seed: int, folder: Path) -> None:
    for name, (job, origin) in runs.items():
        own = folder / name / str(seed)
        if (own / "run.json").exists() and read_json(own / "run.json")["status"] == "finished":
            continue
        pretrained = origin and str((folder / origin / str(seed)).resolve())
        # The built-in simulators are cheap, and their journals would be large.
        costly = "target.journal" in job.given or any(foreign_code(job.config["env"]))
        target = job.config["target"] | ({} if costly else {"journal": False})
        settings = {"seed": seed, "pretrained": pretrained, "trust": True, "target": target}
        run(replace(job, config=job.config | settings), own, quiet=True)
