"""A preset's set of runs: every variant at every seed, and then its report and figure."""

import multiprocessing
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path
from typing import Any

from mtrl.cli.compose import compose, key_of
from mtrl.cli.main import prepare_process
from mtrl.core.errors import InputError, check_choice, check_int
from mtrl.experiment import terminal
from mtrl.experiment.config import TRAINING_KEYS, Job, check_job
from mtrl.experiment.figures import FIGURES
from mtrl.report import read_runs, write_report
from mtrl.runs.folder import FORMAT, claim, read_json, write_json


def run_study(job: Job, overrides: Sequence[str], folder: Path) -> None:
    """Make the runs of `job.config["study"]` below `folder`. Those that are finished are kept."""
    study, screen = job.config["study"], terminal.console()
    for key in study.keys() - {"seeds", "workers", "figure", "gap", "variants"}:
        raise InputError(
            f"study.{key} is not a setting; the keys are seeds, workers, figure and gap."
        )
    figure = study["figure"] and check_choice("study.figure", study["figure"], FIGURES)
    seeds = range(
        job.config["seed"], job.config["seed"] + check_int("study.seeds", study["seeds"], 1, 10_000)
    )
    job.refuse(["label", "pretrained"], "in a preset, which sets it for each of its runs")
    common = [
        each
        for each in overrides
        if key_of(each).split(".")[0] not in ("experiment", "study", "seed")
    ]
    jobs = {name: _variant(name, variant, common) for name, variant in study["variants"].items()}
    if job.config["dry_run"]:
        _show_costs(jobs, study["variants"], len(seeds))
        return

    with claim(folder):
        record = {"overrides": [each for each in overrides if key_of(each) != "trust"]}
        marker = folder / "study.json"
        if (folder / "run.json").exists() or (
            marker.exists()
            and read_json(marker) != {"format": FORMAT, **record, "status": "running"}
        ):
            raise InputError(
                f"{folder} already holds other or finished results. Choose another hydra.run.dir."
            )
        write_json(marker, {**record, "status": "running"})
        cores = (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
        workers = min(check_int("study.workers", study["workers"] or cores), len(seeds))
        context = multiprocessing.get_context("spawn")
        with (
            terminal.progress_bars(screen) as bars,
            ProcessPoolExecutor(workers, context, _start_worker) as pool,
        ):
            bar = bars.add_task(f"Seeds of {len(jobs)} runs each", total=len(seeds))
            futures = [
                pool.submit(_run_seed, jobs, study["variants"], seed, folder) for seed in seeds
            ]
            try:
                for future in as_completed(futures):
                    future.result()
                    bars.advance(bar)
            except BaseException:
                for worker in multiprocessing.active_children():
                    worker.terminate()
                raise
        write_report([folder], folder / "report", gap=study["gap"])
        if figure:
            FIGURES[figure](read_runs([folder])[0], folder / figure)
        write_json(marker, {**record, "status": "finished"})
    screen.print(
        f"\nFigure:      {folder / (figure or 'report/curves')}.png (and .pdf)", soft_wrap=True
    )
    screen.print(f"TensorBoard: tensorboard --logdir {folder}", soft_wrap=True)


def _variant(name: str, variant: Mapping[str, Any], common: Sequence[str]) -> Job:
    """A variant's job. The user's overrides come last, so they replace the preset's."""
    own = list(variant["overrides"])
    if "features" in variant:
        common = [each for each in common if key_of(each).split(".")[0] not in TRAINING_KEYS]
    replaced = {key_of(each) for each in common}
    job = compose([*(each for each in own if key_of(each) not in replaced), *common])
    job.config["label"] = variant.get("label", name)
    check_job(job)
    return job


def _show_costs(jobs: Mapping[str, Job], variants: Mapping[str, Any], seeds: int) -> None:
    from mtrl.experiment.run import costs
    from mtrl.experiment.setup import prepare

    totals = {"source": 0, "target": 0, "evaluation": 0}
    for name, job in jobs.items():
        for kind, count in costs(prepare(job)).items():
            totals[kind] += (
                0 if kind == "source" and "features" in variants[name] else seeds * count
            )
    for kind, count in totals.items():
        print(f"{kind} queries: {count:,}")


def _start_worker() -> None:
    # One thread each, so that the results do not depend on the number of workers.
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
    prepare_process()


def _run_seed(
    jobs: Mapping[str, Job], variants: Mapping[str, Any], seed: int, folder: Path
) -> None:
    import torch

    from mtrl.experiment.run import run

    torch.set_num_threads(1)
    for name, job in jobs.items():
        own = folder / name / str(seed)
        if (own / "run.json").exists() and read_json(own / "run.json")["status"] == "finished":
            continue
        origin = variants[name].get("features")
        pretrained = origin and str((folder / origin / str(seed)).resolve())
        # A preset's simulators are cheap, and its journals would be large.
        target = job.config["target"] | {"journal": False}
        settings = {"seed": seed, "pretrained": pretrained, "trust": True, "target": target}
        run(replace(job, config=job.config | settings), own, quiet=True)
