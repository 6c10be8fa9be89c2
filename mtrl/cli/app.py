"""`mtrl OVERRIDES…`: the Hydra app."""

import errno
import os
import shlex
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from mtrl.cli.compose import CONFIG_FOLDER, compose, explaining, job_of, spelled_for_hydra
from mtrl.cli.main import prepare_process
from mtrl.core.errors import InputError, check_flag
from mtrl.experiment.config import Job, check_job
from mtrl.runs.folder import read_json, write_json

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main(arguments: list[str]) -> None:
    # Hydra would print every error its own way and exit; this makes it raise them instead.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    sys.argv = ["mtrl", *spelled_for_hydra(arguments)]
    with explaining(arguments):
        hydra.main(str(CONFIG_FOLDER), "config", version_base="1.3")(_job)()


def _job(config: DictConfig) -> None:
    prepare_process()
    hydra_config = HydraConfig.get()
    own_folder = Path(hydra_config.runtime.output_dir)
    overrides = list(hydra_config.overrides.task)
    try:
        job = job_of(config, hydra_config.runtime.choices, overrides)
        if job.config["resume"] is None:
            _dispatch(job, overrides, own_folder)
        else:
            _resume(job, Path(str(job.config["resume"])))
    except Exception as error:
        # A sweep reports only its first failure, and some launchers drop the traceback.
        if hydra_config.mode == RunMode.MULTIRUN:
            detail = f"{error}\n" if isinstance(error, InputError) else traceback.format_exc()
            print(f"{own_folder} failed: {detail}", end="", file=sys.stderr)
            _record_failure(own_folder, error)
        raise
    finally:
        # Hydra makes the folder before it is known whether the run will write to it.
        with suppress(OSError):
            own_folder.rmdir()


def _dispatch(job: Job, overrides: list[str], folder: Path) -> None:
    check_job(job)
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    try:
        # Imported late, so that a config error is instant.
        if job.config["study"] is None:
            from mtrl.experiment.run import run

            run(job, shown)
        else:
            from mtrl.cli.study import run_study

            run_study(job, overrides, shown)
    except (KeyboardInterrupt, SystemExit):
        if (folder / "run.json").exists() or (folder / "study.json").exists():
            print(f"Interrupted. To finish: mtrl resume={shlex.quote(str(shown))}", file=sys.stderr)
        raise
    except OSError as error:
        if error.errno not in _NO_SPACE:
            raise
        raise InputError(
            f"{shown} cannot be written: {error.strerror}. Make room, then resume={shown}."
        ) from error


def _resume(job: Job, folder: Path) -> None:
    job.refuse(
        [key for key in job.given if key not in ("resume", "trust", "device")],
        "with resume=, which uses the run's own config",
    )
    from mtrl.runs.checkpoint import require_trust

    study = (folder / "study.json").exists()
    record = read_json(folder / ("study.json" if study else "run.json"))
    if record.get("status") == "finished":
        print(f"{folder} is already finished.")
        return
    overrides = record["overrides"] if study else []
    if any("${" in override for override in overrides):
        require_trust(
            {"_target_": "an interpolation in its overrides"}, folder, job.config["trust"]
        )
    saved = compose(overrides) if study else Job(record["config"], record["choices"])
    require_trust(
        [saved.config, *(_variants(saved) if study else [])],
        folder,
        check_flag("trust", job.config["trust"]),
    )
    saved.config.update(
        {key: job.config[key] for key in ("trust", "device") if key in job.given or key == "trust"}
    )
    _dispatch(saved, overrides, folder.resolve())


def _variants(job: Job) -> list[dict[str, object]]:
    return [
        compose(variant["overrides"]).config for variant in job.config["study"]["variants"].values()
    ]


def _record_failure(folder: Path, error: Exception) -> None:
    """Let a report list a job of a sweep that failed before it wrote anything."""
    if not any(folder.iterdir()):
        with suppress(InputError):
            write_json(
                folder / "run.json",
                {"status": "failed", "error": f"{type(error).__name__}: {error}"},
            )
