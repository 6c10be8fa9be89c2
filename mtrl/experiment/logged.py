"""A run's tasks, from files of logged transitions."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError
from mtrl.core.protocols import DataSource, Sampler
from mtrl.core.recipes import file_digest
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.evaluation import Score
from mtrl.evaluation.off_policy import Episodes, estimate_value
from mtrl.experiment.config import Job
from mtrl.experiment.world import Outcome, Solver
from mtrl.files import Log, read_log
from mtrl.runs.checkpoint import Manifest
from mtrl.runs.journal import JournalFile

_SAMPLE = 4000


def stages_of(levels: np.ndarray | None, rows: int, path: str | Path, spec: Spec) -> Tensor:
    """The level `[rows]` whose dynamics each row of a file follows."""
    if not spec.level_dependent:
        return torch.ones(rows, dtype=torch.int64)
    if levels is None or levels.max() > spec.horizon:
        found = "no level column" if levels is None else f"levels up to {levels.max()}"
        raise InputError(
            f"{path} has {found}; level-dependent dynamics need levels from 1 to {spec.horizon}."
        )
    return torch.as_tensor(levels)


def episodes_of(log: Log, path: str, spec: Spec, device: torch.device) -> Episodes:
    """A log's rows as tensors, with their episodes and levels."""
    columns = (
        log.tasks,
        log.observations,
        log.actions,
        log.rewards,
        log.next_observations,
        log.terminated,
    )
    tasks, observations, actions, rewards, entered, terminated = (
        torch.as_tensor(c, device=device) for c in columns
    )
    rows = Transitions(
        tasks, observations, actions, rewards, entered, terminated, len(log.task_names)
    )
    stages = stages_of(log.levels, len(log), path, spec).numpy()
    units, first = np.arange(len(log)), stages == 1
    if log.episodes is not None:
        _, starts, units = np.unique(log.episodes, return_index=True, return_inverse=True)
        first = first & np.isin(np.arange(len(log)), starts)
    return Episodes(rows, *(torch.as_tensor(c, device=device) for c in (units, first, stages)))


class Logged:
    """See `World`. Without truth, values are off-policy estimates and gaps are unknown."""

    def __init__(self, job: Job, device: torch.device, pretrained: Manifest | None) -> None:
        env, self._seed = job.config["env"], job.config["seed"]
        paths = {role: str(env[role]) for role in ("source", "target") if env[role] is not None}
        columns = {role: name for role, name in env["columns"].items() if name is not None}
        logs: dict[str, Log] = {}
        layout = None if pretrained is None else pretrained.layout
        for role, path in paths.items():
            options = {"num_actions": env["num_actions"], "episode_end": env["episode_end"]}
            logs[role] = read_log(path, columns=columns or None, layout=layout, **options)
            layout = logs[role].layout
        assert layout is not None
        self.layout = layout
        base = (
            Spec(layout.observation_shape, layout.num_actions, 1)
            if pretrained is None
            else pretrained.spec
        )
        given = {name: env[name] for name in ("horizon", "discount") if env[name] is not None}
        self.spec = replace(
            base, **given, level_dependent=env["level_dependent"] or base.level_dependent
        )
        self.inputs = {f"env.{role}": file_digest(path) for role, path in paths.items()}
        self.budgets: Sequence[int | None] = [None]
        data = {
            role: episodes_of(log, paths[role], self.spec, device) for role, log in logs.items()
        }

        self._source, self._target_log = data.get("source"), logs.get("target")
        self._targets = [] if "target" not in data else _by_task(data["target"])
        self.num_sources = 0 if self._source is None else self._source.rows.num_tasks
        self.source_ids: Sequence[str | None] = (
            _fingerprints(logs["source"]) if "source" in logs else []
        )
        self.target_ids: Sequence[str | None] = (
            _fingerprints(logs["target"]) if "target" in logs else []
        )
        self.notes: Sequence[str] = [
            note for role, log in logs.items() for note in self._notes(paths[role], log)
        ]
        for each in [*self._targets, *([] if self._source is None else [self._source])]:
            if self.spec.level_dependent:
                each.data(self.spec)
        self._any = next(reversed(data.values())).rows.observations

    def check_sampler(self, sampler: Sampler) -> None:
        """Files leave a sampler nothing to choose."""

    def source_data(self) -> DataSource:
        assert self._source is not None
        return self._source.data(self.spec)

    def source_cost(self) -> int:
        return 0

    def source_queries(self) -> int:
        return 0

    def source_scores(self, levels: Sequence[QFunction]) -> list[Score]:
        return []

    def judge_sources(self, policy_of: Callable[[int], Sequence[QFunction]]) -> list[Score]:
        return []

    def attempt(
        self, solver: Solver, budget: int | None, journal: JournalFile | None
    ) -> list[Outcome]:
        if not self._targets and budget == 0:
            return [Outcome(solver.solve(self.source_data(), None)[0], 0, 0, Score())]
        return [self._attempt(solver, budget == 0, task) for task in range(len(self._targets))]

    def evaluation_cost(self, policies: int, fits: int) -> int:
        return 0

    def evaluation_queries(self) -> int:
        return 0

    def typical(self, level: int) -> Tensor:
        return self.free_observations()

    def free_observations(self) -> Tensor:
        return self._any[:: -(-len(self._any) // _SAMPLE)]

    def true_features(self) -> nn.Module | None:
        return None

    def picture(self, levels: dict[str, QFunction]) -> np.ndarray | None:
        return None

    def close(self) -> None:
        """The files were closed when they had been read."""

    def _attempt(self, solver: Solver, free: bool, task: int) -> Outcome:
        own, log = self._targets[task], self._target_log
        assert log is not None
        (solution,) = solver.solve(own.data(self.spec), None)
        estimate = estimate_value(
            self.spec, own, lambda data: solver.solve(data, None)[0].policy, self._seed
        )
        owners, returns = log.episode_returns(self.spec.discount, self.spec.horizon)
        unused = np.setdiff1d(np.arange(self.spec.num_actions), log.actions[log.tasks == task])
        extras = {
            "task_name": log.task_names[task],
            "estimated_value": estimate.value,
            "estimated_value_low": estimate.low,
            "estimated_value_high": estimate.high,
            "thin_evidence": estimate.thin,
            "bellman_error": estimate.bellman_error,
            "logged_return": float(returns[owners == task].mean()) if len(returns) else None,
            "uncovered_actions": self.layout.name_actions(unused).tolist(),
        }
        if estimate.thin:
            thin = f"The evidence is too thin to estimate the value: {estimate.thin}."
            solution = replace(solution, warnings=[*solution.warnings, thin])
        size = 0 if free else len(own.rows)
        return Outcome(solution, size, size, Score(extras=extras))

    def _notes(self, path: str, log: Log) -> list[str]:
        notes = list(log.notes)
        size = self.spec.num_actions
        counts = np.bincount(
            log.tasks * size + log.actions, minlength=len(log.task_names) * size
        ).reshape(-1, size)
        for action, name in enumerate(self.layout.name_actions(np.arange(size))):
            if lacking := [log.task_names[task] for task in np.flatnonzero(counts[:, action] == 0)]:
                tasks = ", ".join(lacking[:3]) + (
                    f" and {len(lacking) - 3} more" if lacking[3:] else ""
                )
                notes.append(f"{path} never takes action {name} in task {tasks}.")
        if log is self._target_log and log.episodes is None:
            notes.append(
                f"{path} has no episodes, so the estimated value starts from all of its states."
            )
        return notes


def _by_task(log: Episodes) -> list[Episodes]:
    tasks = [log[log.rows.tasks == task] for task in range(log.rows.num_tasks)]
    return [
        replace(own, rows=own.rows.of_tasks(task), units=own.units.unique(return_inverse=True)[1])
        for task, own in enumerate(tasks)
    ]


def _fingerprints(log: Log) -> list[str]:
    """A digest of each task's rows that does not depend on their order."""
    flat = log.observations.reshape(len(log), -1)
    keys = flat.sum(1, dtype=np.float64) + np.pi * log.actions + np.e * log.rewards
    keys += np.sqrt(2) * log.next_observations.reshape(len(log), -1)[:, 0]
    parts = np.split(keys[np.lexsort((keys, log.tasks))], np.bincount(log.tasks).cumsum()[:-1])
    return [hashlib.blake2b(part.tobytes(), digest_size=12).hexdigest() for part in parts]
