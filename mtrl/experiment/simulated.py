"""A run's tasks, from a simulator."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mtrl.core.errors import InputError
from mtrl.core.features import FeatureMap
from mtrl.core.protocols import DataSource, Plan, Request, Sampler
from mtrl.core.recipes import build, file_digest, foreign_code, locate, parameters_of
from mtrl.core.seeding import stream
from mtrl.core.simulator import HasMaze, Simulator
from mtrl.core.values import QFunction
from mtrl.data import Schedule, Tasks
from mtrl.envs import check_env
from mtrl.evaluation import Score
from mtrl.evaluation.evaluators import evaluator_for
from mtrl.evaluation.exact import ExactEvaluator
from mtrl.experiment.config import Job
from mtrl.experiment.world import Outcome, Solver
from mtrl.files import Layout
from mtrl.methods.method import plain_design
from mtrl.representations import RawInput
from mtrl.runs.journal import JournalFile, Section
from mtrl.trainer import source_data

_SAMPLE = 4000


def build_simulator(config: Mapping[str, Any], device: torch.device) -> Simulator:
    """The simulator of a config. Its horizon and discount are the config's."""
    recipe = dict(config["env"])
    named = parameters_of(locate("env", recipe["_target_"]))
    common = {name: recipe.pop(name) for name in ("horizon", "discount") if name in recipe}
    offered = {
        **common,
        "seed": config["seed"],
        "device": device,
        "num_targets": config["target"]["tasks"],
    }
    if config["source"]["tasks"] is not None:
        offered["num_sources"] = config["source"]["tasks"]
    simulator = build("env", recipe, **offered)
    if not isinstance(simulator, Simulator):
        raise InputError(
            f"env._target_ gave a {type(simulator).__name__}; it must subclass mtrl.Simulator or "
            "mtrl.envs.StepwiseSimulator."
        )
    if hasattr(simulator, "spec"):
        simulator.spec = replace(
            simulator.spec, **{k: v for k, v in common.items() if k not in named}
        )
    return simulator


def split_tasks(
    config: Mapping[str, Any], simulator: Simulator, learning: bool = True
) -> tuple[range, range]:
    """The sources, which are the first tasks, and the targets, which are the last."""
    wanted, count = config["source"]["tasks"] if learning else 0, config["target"]["tasks"]
    spare = simulator.num_tasks - count
    sources = max(spare, 1) if wanted is None else wanted
    if sources > spare:
        raise InputError(
            f"source.tasks is {sources} and target.tasks is {count}, but the env has only "
            f"{simulator.num_tasks} tasks in all."
        )
    return range(sources), range(spare, simulator.num_tasks)


class Simulated:
    """See `World`."""

    def __init__(self, job: Job, device: torch.device, learning: bool) -> None:
        config = job.config
        self._simulator = simulator = build_simulator(config, device)
        self._checked = 0
        # The check queries the first task, and with pretrained= no source may be queried.
        if any(foreign_code(config["env"])) and config["pretrained"] is None:
            self._checked = check_env(simulator)
        self.spec, self._seed, self._device = simulator.spec, config["seed"], device
        self.layout = Layout.plain(self.spec.observation_shape, self.spec.num_actions)
        self.budgets: Sequence[int | None] = job.budgets
        self.notes: Sequence[str] = ()
        path = config["env"].get("path")
        self.inputs = {"env.path": file_digest(path)} if job.choices.get("env") == "tabular" else {}

        source = config["source"]
        sources, self._targets = split_tasks(config, simulator, learning)
        self.num_sources = len(sources)
        self.source_ids: Sequence[str | None] = [
            simulator.task_id(t) for t in range(self.num_sources)
        ]
        self.target_ids: Sequence[str | None] = [simulator.task_id(task) for task in self._targets]

        self._evaluator = evaluator_for(simulator, self._seed, config["evaluation"]["episodes"])
        if isinstance(self._evaluator, ExactEvaluator):
            job.refuse(["evaluation.episodes"], "where tables give exact values")
        self._judged = range(min(self.num_sources, config["evaluation"]["source_tasks"]))
        memory = source["memory"] if config["trainer"]["shared"] else math.inf
        self._schedule = Schedule(source["repeats"], source["reuse"], source["aggregate"], memory)
        self._samples, self._sampler = source["samples"], build("source.sampler", source["sampler"])
        self.check_sampler(self._sampler, "source.sampler")
        self._sources = self._tasks(range(self.num_sources), "source") if self.num_sources else None

    def check_sampler(self, sampler: Sampler, key: str = "sampler") -> None:
        """Try a sampler on a request for one pair, so that it fails before any long work."""
        tasks = self._tasks(self._targets, "check")
        raw = FeatureMap(RawInput(), self.spec.num_actions)
        request = Request(tasks, 1, 1, lambda x: plain_design(raw, x)[:, :, :2], tasks.generator())
        plan = sampler(request) if callable(sampler) else None
        if not isinstance(plan, Plan):
            raise InputError(
                f"{key}._target_ gave a {type(sampler).__name__}; it must subclass "
                "mtrl.samplers.Design, or be callable with a Request and return a Plan."
            )
        tasks.draw(0, plan, 1, 1, ())

    def source_data(self) -> DataSource:
        assert self._sources is not None
        return source_data(self._sources, self._samples, self._sampler, self._schedule)

    def source_cost(self) -> int:
        return self.num_sources * self._schedule.cost(self.spec, self._samples)

    def source_queries(self) -> int:
        return 0 if self._sources is None else sum(self._sources.queries)

    def source_scores(self, levels: Sequence[QFunction]) -> list[Score]:
        whole = len(levels) == self.spec.horizon
        # Each partial policy is evaluated from H, so a long horizon is only sampled.
        due = len(levels) % -(-self.spec.horizon // 10) == 0 and isinstance(
            self._evaluator, ExactEvaluator
        )
        if not (whole or due):
            return []
        return self.judge_sources(lambda task: [q.select(slice(task, task + 1)) for q in levels])

    def judge_sources(self, policy_of: Callable[[int], Sequence[QFunction]]) -> list[Score]:
        policies = [policy_of(task) for task in self._judged]
        return self._evaluator.score(self._judged, policies) if policies else []

    def attempt(
        self, solver: Solver, budget: int | None, journal: JournalFile | None
    ) -> list[Outcome]:
        assert budget is not None
        section = None if journal is None else Section(journal, f"{solver.name}/{budget}")
        groups = [self._tasks(self._targets, "target", section)]
        if solver.one_by_one:
            groups = [
                self._tasks([t], f"target {row}", section) for row, t in enumerate(self._targets)
            ]
        solutions = [solution for tasks in groups for solution in solver.solve(tasks, budget)]
        queries = [count for tasks in groups for count in tasks.queries]
        scores = self._evaluator.score(self._targets, [each.policy.levels for each in solutions])
        return [
            Outcome(s, budget, n, score)
            for s, n, score in zip(solutions, queries, scores, strict=True)
        ]

    def evaluation_cost(self, policies: int, fits: int) -> int:
        tasks = [*self._targets, *self._judged]
        # The random policy is played once on each task that has a reference to compare it with.
        played = sum(self._simulator.reference(task) is not None for task in tasks)
        played += len(self._targets) * policies + len(self._judged) * fits
        return self._checked + played * self._evaluator.cost()

    def evaluation_queries(self) -> int:
        return self._checked + self._evaluator.queries

    def typical(self, level: int) -> Tensor:
        if isinstance(self._evaluator, ExactEvaluator):
            return self._evaluator.observations(level).to(self._device)
        return self._fresh(level, _SAMPLE)

    def free_observations(self) -> Tensor:
        return torch.cat(
            [self._fresh(h, -(-_SAMPLE // len(self.spec.stages))) for h in self.spec.stages]
        )

    def true_features(self) -> nn.Module | None:
        module = self._simulator.true_features()
        return None if module is None else module.to(self._device)

    def picture(self, levels: dict[str, QFunction]) -> np.ndarray | None:
        simulator, evaluator, task = self._simulator, self._evaluator, self._targets[0]
        if not (isinstance(simulator, HasMaze) and isinstance(evaluator, ExactEvaluator)):
            return None
        from mtrl.runs.maze_picture import maze_picture  # Matplotlib takes a while to import.

        panels = {name: evaluator.q_values(q, 1).mean(1) for name, q in levels.items()}
        return maze_picture(
            simulator.maze(task), {"optimal": evaluator.optimum(task).q_values[0], **panels}
        )

    def close(self) -> None:
        getattr(self._simulator, "close", lambda: None)()

    def _tasks(self, indices: Sequence[int], purpose: str, journal: Section | None = None) -> Tasks:
        return Tasks(self._simulator, indices, self._seed, purpose, self._device, journal)

    def _fresh(self, level: int, count: int) -> Tensor:
        generator = stream(self._seed, "typical", level, device=self._simulator.device)
        return self._simulator.states(count, level, generator).observations.to(self._device)
