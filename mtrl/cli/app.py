"""`mtrl OVERRIDES…`: the Hydra app."""

import argparse
import errno
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import RunMode
from omegaconf import DictConfig

from mtrl.cli.compose import compose, explaining, job_of, spelled_for_hydra
from mtrl.cli.help import show_help
from mtrl.cli.main import prepare_process
from mtrl.cli.objective import objective_of
from mtrl.cli.origin import Origin
from mtrl.cli.paths import anchor_paths
from mtrl.core.errors import InputError, check_flag
from mtrl.core.recipes import flatten, foreign_code
from mtrl.core.text import printable
from mtrl.experiment.config import EARLIER_SETTINGS, Job, check_files, check_job, resumable_keys
from mtrl.runs.folder import read_json, require_trust, resume_command, write_json
from mtrl.runs.migrations.settings import removed_in_use, without_removed

_ONE_RUN = "torchrun shards one run. Give a study study.workers, and a sweep a hydra/launcher."
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# A class, a function, an interpolation, a nested mapping, a Gymnasium module, Hydra's search
# path, further overrides, or a path to a config file. Only the env's settings are paths to data.
_MAY_NAME_CODE = re.compile(
    r"_target_|\bmake=|[$:]|hydra|variants|^--|^(?![+~]*env\.\w+=).*/", re.DOTALL
)


def main(arguments: list[str]) -> None:
    origin, arguments = Origin.split(arguments)
    if {"-h", "--help"} & set(arguments):
        show_help([each for each in arguments if not each.startswith("-") and "=" in each], origin)
        return
    # Hydra would print every error its own way and exit; this makes it raise them instead.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    # Hydra's parser takes no flag between two overrides.
    arguments = sorted(arguments, key=lambda each: each not in ("-m", "--multirun"))
    first, second = origin.folders
    sys.argv = ["mtrl", *[f"--config-dir={second}"] * bool(second), *spelled_for_hydra(arguments)]

    failures: list[Exception] = []

    def task(config: DictConfig) -> float | None:
        try:
            return _job(config, origin)
        except Exception as error:
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                raise _reported(error) from None
            failures.append(error)
            raise

    with explaining(arguments, origin), _hydra_tamed():
        try:
            hydra.main(first, origin.name, version_base="1.3")(task)()
        except OSError as error:
            if error.filename is None or failures:
                raise
            raise InputError(f"{error.filename} cannot be used: {error.strerror}.") from error


@contextmanager
def _hydra_tamed() -> Iterator[None]:
    """Get round two habits of Hydra 1.3 that no setting changes."""
    # One of its help texts is no string, which argparse refuses from Python 3.14 on.
    unchecked = mock.patch.object(argparse.ArgumentParser, "_check_help", create=True)
    # It puts the whole command line in front of a job's error.
    outcome = property(_outcome, JobReturn.return_value.fset)  # type: ignore[attr-defined]
    with unchecked, mock.patch.object(JobReturn, "return_value", outcome):
        yield


def _outcome(job: JobReturn) -> Any:
    if job.status == JobStatus.FAILED:
        raise job._return_value
    return job._return_value


def _job(config: DictConfig, origin: Origin) -> float | None:
    """Make one job, and give a sweeper what it should minimise."""
    hydra_config = HydraConfig.get()
    prepare_process(hydra_config.runtime.cwd)
    own_folder = Path(hydra_config.runtime.output_dir)
    home = Path(hydra_config.runtime.cwd) if hydra_config.job.chdir else None
    try:
        job = job_of(config, hydra_config.runtime.choices, hydra_config.overrides.task, origin)
        if home:
            anchor_paths(job.config, home)
        with _among_ranks(own_folder, hydra_config.mode == RunMode.MULTIRUN) as folder:
            if job.config["resume"] is None:
                _dispatch(job, folder, home)
            else:
                _resume(job, folder := Path(str(job.config["resume"])).expanduser(), home)
        return objective_of(folder)
    finally:
        # Hydra makes the folder before it is known whether the run will write to it.
        with suppress(OSError):
            own_folder.rmdir()


@contextmanager
def _among_ranks(folder: Path, swept: bool) -> Iterator[Path]:
    """Join the other ranks, if torchrun has started any, and yield the first one's `folder`."""
    if not _has_ranks():
        yield folder
        return
    if swept:
        raise InputError(_ONE_RUN)
    from mtrl.core import ranks

    with ranks.joined():
        yield ranks.led(lambda: folder)


def _has_ranks() -> bool:
    return "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def _dispatch(job: Job, folder: Path, home: Path | None) -> None:
    check_job(job)
    if job.config["study"] and _has_ranks():
        raise InputError(_ONE_RUN)
    near = not home and folder.is_relative_to(Path.cwd())
    shown = folder.relative_to(Path.cwd()) if near else folder
    try:
        # Imported late, so that a config error is instant.
        if job.config["study"] is None:
            check_files(job, pretrained=job.config["pretrained"] is not None)
            from mtrl.experiment.run import run

            run(job, shown)
        else:
            from mtrl.cli.study import run_study

            run_study(job, shown, home)
    except (KeyboardInterrupt, SystemExit) as stop:
        with suppress(InputError):  # There is nothing to finish before the folder has a record.
            print(f"Interrupted. To finish: {_finishing(shown)}", file=sys.stderr)
        if isinstance(stop, SystemExit) and not stop.code:
            raise InputError("Your code called sys.exit(), so the run is unfinished.") from stop
        raise
    except OSError as error:
        if error.errno not in _NO_SPACE:
            raise
        advice = "Make room"
        with suppress(InputError):
            advice += f", then run: {_finishing(shown)}"
        raise InputError(f"{shown} cannot be written: {error.strerror}. {advice}") from error


def _finishing(folder: Path) -> str:
    """The command that finishes the run or the study in `folder`."""
    if not (folder / "study.json").exists():
        return resume_command(folder, read_json(folder / "run.json"))
    try:
        _saved_overrides(read_json(folder / "study.json"), folder, trust=False)
    except InputError:
        return resume_command(folder, {"foreign": True})
    return resume_command(folder, {})


def _resume(job: Job, folder: Path, home: Path | None) -> None:
    study = (folder / "study.json").exists()
    trust, path = check_flag("trust", job.config.get("trust")), folder / "run.json"
    record = {}
    with suppress(InputError):  # A setting without effect is the first thing to report.
        record = read_json(path)
    free = ["trust", "allow_edits"] if study else resumable_keys(record)
    unused = set(job.given) - {"resume", *free}
    job.refuse(list(unused), "with resume=, which uses the run's own config")
    record = read_json(folder / "study.json") if study else record or read_json(path)
    if record.get("status") == "finished":
        print(f"{folder} is already finished.")
        return
    if study:
        origin, overrides = Origin.split(_saved_overrides(record, folder, trust))
        saved = compose(overrides, origin)
    else:
        config, choices = record.get("config"), record.get("choices")
        if not (isinstance(config, dict) and isinstance(choices, dict)) or config.get("study"):
            raise InputError(f"{path} holds no config of a run that began. Start the run anew.")
        require_trust(foreign_code(config), folder, trust)
        if removed := removed_in_use(config):
            raise InputError(f"{folder} set {removed[0]}, which is gone. Start the run anew.")
        config = without_removed(config)
        saved = Job(config, choices, job.given)
        for key, value in EARLIER_SETTINGS.items():
            section, name = key.split(".")
            if isinstance(config.setdefault(section, {}), dict):
                config[section].setdefault(name, value)
    given = dict(flatten(job.config))
    for key in {"trust", "allow_edits", *job.given} & {*free}:
        section, _, name = key.rpartition(".")
        (saved.config[section] if section else saved.config)[name] = given.get(key)
    if home:
        anchor_paths(saved.config, home)
    _dispatch(saved, folder.resolve(), home)


def _saved_overrides(record: dict[str, Any], folder: Path, trust: bool) -> list[str]:
    """A study's overrides. They are judged as text, because composing them can import code."""
    overrides = record.get("overrides")
    if not isinstance(overrides, list) or not all(isinstance(each, str) for each in overrides):
        raise InputError(f"{folder / 'study.json'} is damaged: its overrides are {overrides!r}.")
    require_trust(filter(_MAY_NAME_CODE.search, overrides), folder, trust)
    # The study's runs take features from each other without asking again.
    records = [*folder.glob("*/*/run.json"), *folder.glob("*/*/checkpoint/manifest.json")]
    require_trust(foreign_code([read_json(path) for path in records]), folder, trust)
    return overrides


def _reported(error: Exception) -> InputError:
    """Print and record a sweep job's failure. Hydra shows only the first, without a traceback."""
    folder = Path(HydraConfig.get().runtime.output_dir)
    summary = f"{type(error).__name__}: {error}"
    detail = f"{error}\n" if isinstance(error, InputError) else traceback.format_exc()
    print(printable(f"{folder} failed: {detail}"), end="", file=sys.stderr)
    # This lets a report list a job that failed before it wrote anything.
    if not folder.exists():
        with suppress(InputError):
            write_json(folder / "run.json", {"status": "failed", "error": summary})
    return InputError(f"The job in {folder} failed, and the others went on. {summary}")
