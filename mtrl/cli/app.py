"""`mtrl OVERRIDES…`: the Hydra app."""

import errno
import math
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from mtrl.cli.compose import explaining, job_of
from mtrl.cli.main import prepare_process
from mtrl.cli.objective import objective_of
from mtrl.cli.origin import Origin
from mtrl.cli.overrides import anchor_paths, spell_for_hydra
from mtrl.core.errors import InputError, RankStoppedError, check_flag
from mtrl.core.recipes import flatten, foreign_code
from mtrl.core.text import printable
from mtrl.experiment.config import Job, check_files, check_job, resumable_keys
from mtrl.runs.folder import read_json, require_trust, resume_command, write_json
from mtrl.runs.migrations.settings import lost_settings, upgrade_config

_ONE_RUN = "torchrun shards one run. Give a study study.workers, and a sweep a hydra/launcher."
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main(arguments: list[str]) -> None:
    origin, arguments = Origin.split(arguments)
    if {"-h", "--help"} & set(arguments):
        arguments.append("--resolve")
    # Hydra would print every error its own way and exit; this makes it raise them instead.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    # Hydra's parser takes no flag between two overrides.
    arguments = sorted(arguments, key=lambda each: each not in ("-m", "--multirun", "-h", "--help"))
    folders = [f"--config-dir={folder}" for folder in origin.folders[1:]]
    sys.argv = ["mtrl", *folders, *spell_for_hydra(arguments)]
    failures: list[Exception] = []

    def task(config: DictConfig) -> float | None:
        try:
            return _run_job(config, origin)
        except Exception as error:
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                failure = _record_failure(error)
                # Optuna would end the sweep. It keeps away from settings with the worst objective.
                if "optuna" in HydraConfig.get().sweeper._target_:
                    return math.inf
                raise failure from None
            failures.append(error)
            # Hydra prints the whole command before an error, so it is told only for its callbacks.
            if HydraConfig.get().callbacks:
                raise
            return None

    try:
        with explaining():
            hydra.main(str(origin.folders[0]), origin.name, version_base="1.3")(task)()
    except OSError as error:
        if error.filename is None or failures:
            raise
        raise InputError(f"{error.filename} cannot be used: {error.strerror}.") from error
    if failures:
        raise failures[0]


def _run_job(config: DictConfig, origin: Origin) -> float | None:
    """Make one job, and give a sweeper what it should minimise."""
    hydra_config = HydraConfig.get()
    prepare_process(hydra_config.runtime.cwd)
    output_folder = Path(hydra_config.runtime.output_dir)
    home = Path(hydra_config.runtime.cwd) if hydra_config.job.chdir else None
    try:
        with explaining():
            job = job_of(config, hydra_config.runtime.choices, hydra_config.overrides.task, origin)
        anchor_paths(job.config, home)
        with _among_ranks(output_folder, hydra_config.mode == RunMode.MULTIRUN) as folder:
            if job.config["resume"] is None:
                _dispatch(_with_extended_config(job), folder, home, trust=True)
            else:
                folder = Path(str(job.config["resume"])).expanduser()
                _resume(job, folder, home)
        return objective_of(folder)
    finally:
        # Hydra makes the folder before it is known whether the run will write to it.
        with suppress(OSError):
            output_folder.rmdir()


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


def _dispatch(job: Job, folder: Path, home: Path | None, trust: bool) -> None:
    """Make a run or a study. Without `trust`, a study's variants may name no code outside mtrl."""
    check_job(job)
    if job.config["study"] and _has_ranks():
        raise InputError(_ONE_RUN)
    if not home and folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    try:
        # Imported late, so that a config error is instant.
        if job.config["study"] is None:
            check_files(job, pretrained=job.config["pretrained"] is not None)
            from mtrl.experiment.run import run

            run(job, folder)
        else:
            from mtrl.cli.study import run_study

            run_study(job, folder, home, trust)
    except (KeyboardInterrupt, SystemExit, RankStoppedError) as stop:
        with suppress(InputError):  # There is nothing to finish before the folder has a record.
            command = resume_command(folder, read_json(_record_file(folder)))
            print(f"Interrupted. To finish: {command}", file=sys.stderr)
        if isinstance(stop, SystemExit) and not stop.code:
            raise InputError("Your code called sys.exit(), so the run is unfinished.") from stop
        raise
    except OSError as error:
        if error.errno not in _NO_SPACE:
            raise
        advice = "Make room"
        with suppress(InputError):
            advice += f", then run: {resume_command(folder, read_json(_record_file(folder)))}"
        raise InputError(f"{folder} cannot be written: {error.strerror}. {advice}") from error


def _record_file(folder: Path) -> Path:
    return folder / ("study.json" if (folder / "study.json").exists() else "run.json")


def _with_extended_config(job: Job) -> Job:
    """A command with `extend=` that names no env takes all that it does not set from that run."""
    if job.config["extend"] is None or job.flags or {"env", "experiment"} & {*job.given}:
        return job
    folder = Path(str(job.config["extend"])).expanduser()
    record = read_json(folder / "run.json")
    if not (isinstance(record.get("config"), dict) and isinstance(record.get("choices"), dict)):
        raise InputError(f"{folder} holds no run that can be extended.")
    require_trust(foreign_code(record["config"]), folder, check_flag("trust", job.config["trust"]))
    config = upgrade_config(record["config"])
    given, allowed = dict(flatten(job.config)), dict(flatten(config))
    for key in {"extend", "trust", "allow_edits", "dry_run", *job.given} & given.keys():
        if key not in allowed:
            raise InputError(f"{key} is no setting of {folder}. Give its whole command instead.")
        *sections, name = key.split(".")
        reduce(getitem, sections, config)[name] = given[key]
    for group in job.choices.keys() & {*job.given}:
        raise InputError(f"To set {group} beside extend=, give the whole command of {folder}.")
    return Job(config, record["choices"], job.given, inherited=record.get("chosen", ()))


def _resume(job: Job, folder: Path, home: Path | None) -> None:
    """Finish the run or the study in `folder`. `job` is the command that asks for that."""
    trust = check_flag("trust", job.config.get("trust"))
    path = _record_file(folder)
    study = path.name == "study.json"
    record = {}
    with suppress(InputError):  # A setting without effect is the first thing to report.
        record = read_json(path)
    free = ["trust", "allow_edits"] if study else resumable_keys(record)
    unused = set(job.given) - {"resume", *free}
    job.refuse(list(unused), "with resume=, which uses the run's own config")
    record = record or read_json(path)
    if record.get("status") == "finished":
        print(f"{folder} is already finished.")
        return
    if study:
        from mtrl.cli.study import load_study

        saved = load_study(record, folder, trust)
    else:
        config, choices = record.get("config"), record.get("choices")
        if not (isinstance(config, dict) and isinstance(choices, dict)) or config.get("study"):
            raise InputError(f"{path} holds no config of a run that began. Start the run anew.")
        require_trust(foreign_code(config), folder, trust)
        notes, chosen = lost_settings(config), record.get("chosen", ())
        saved = Job(upgrade_config(config), choices, job.given, notes=notes, inherited=chosen)
    given = dict(flatten(job.config))
    for key in {"trust", "allow_edits", *job.given} & {*free}:
        section, _, name = key.rpartition(".")
        (saved.config[section] if section else saved.config)[name] = given.get(key)
    anchor_paths(saved.config, home)
    _dispatch(saved, folder.resolve(), home, trust)


def _record_failure(error: Exception) -> InputError:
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
