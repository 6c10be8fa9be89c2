"""Builds a run's source tasks and target tasks, with their scorers, from its config."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from mtrl.access.controller import Controller, check_controller
from mtrl.access.demonstrations import demonstration_steps
from mtrl.access.episodic import LiveTasks
from mtrl.access.generative import Tasks
from mtrl.access.live_logs import LiveLogs, read_live_log
from mtrl.access.logged import Logged, spec_of
from mtrl.access.meter import Meter
from mtrl.access.origin import simulator_layout
from mtrl.access.protocol import Access, use_origin
from mtrl.core.recipes import build, file_digest, foreign_code
from mtrl.core.simulator import Maze, Simulator, Spec
from mtrl.data.schedule import Schedule, check_sampler
from mtrl.envs import as_gymnasium
from mtrl.envs.checks import Probe
from mtrl.evaluation.evaluators import evaluator_for
from mtrl.evaluation.exact import ExactEvaluator
from mtrl.evaluation.live import LiveEvaluator
from mtrl.evaluation.log_scorer import OffPolicyEvaluator
from mtrl.evaluation.rollouts import check_episodes
from mtrl.evaluation.score import Scorer
from mtrl.evaluation.yardsticks import SourceEvaluator
from mtrl.experiment.config import Job
from mtrl.experiment.family import build_family, build_simulator, describer_of, split_tasks
from mtrl.experiment.logs import digest_of, read_logs
from mtrl.files import Layout
from mtrl.files.names import quoted
from mtrl.learning.candidates import SAMPLE
from mtrl.models.base import Model, Sampling
from mtrl.models.choice import choose_model
from mtrl.runs.checkpoint import Manifest

# By default, the policies of live sources are scored on this share of the steps that taught them,
# or else on so many.
_SCORED_SHARE = 0.04
_SCORED_STEPS = 1600
# Planning a source's policy can cost more than playing it, so by default no more are scored.
_SCORED_SOURCES = 24


@dataclass(frozen=True)
class Sources:
    """The tasks that features are learned from.

    Attributes:
        sampling: How they are sampled. A log has no samples.
        cost: How many queries a whole fit makes.
        judged: The tasks that `scorer` scores. They are the first ones.
        journalled: Whether they are live. Their steps are then kept for a resumed run, and they are
            scored once, after the fit.
        names: What the user calls them.
    """

    access: Access
    sampling: Sampling = field(default_factory=Sampling)
    cost: int = 0
    scorer: Scorer | None = None
    judged: Sequence[int] = ()
    journalled: bool = False
    names: Sequence[str] = ()


@dataclass(frozen=True)
class Targets:
    """The tasks to solve.

    Attributes:
        budgets: In ascending order. A log has one, which is None.
        maze: The first task's map, if it has one.
        names: What the user calls live ones.
    """

    access: Access
    scorer: Scorer
    budgets: Sequence[int | None]
    maze: Maze | None = None
    names: Sequence[str] = ()


@dataclass(frozen=True)
class Environment:
    """The tasks of a run. Its sources and its targets need not be of one kind.

    Attributes:
        inputs: A digest of each file that was read, by its config key.
        notes: What the user should be told before the run.
        noticed: What the envs have shown since, that the user should be told.
        check: Tries the answers of a user's simulator or controller, before any other call.
        checked: The queries that this takes, and those that the choice of a model took.
        meter: Counts every call to the tasks.
        resources: Closes what the tasks hold open.
    """

    spec: Spec
    layout: Layout
    sources: Sources | None
    targets: Targets | None
    inputs: dict[str, str]
    notes: Sequence[str] = ()
    noticed: list[str] = field(default_factory=list)
    true_features: nn.Module | None = None
    check: Callable[[], None] = lambda: None
    checked: int = 0
    meter: Meter = field(default_factory=Meter)
    resources: ExitStack = field(default_factory=ExitStack)

    def typical(self, level: int) -> Tensor:
        """Observations `[S, ...]` that stand for the level's states, for diagnostics alone."""
        side = self.targets or self.sources
        assert side is not None
        if isinstance(side.scorer, ExactEvaluator):
            return side.scorer.observations(level).to(side.access.device)
        return side.access.observations([level], SAMPLE)


def build_environment(
    job: Job, device: torch.device, model: Model | None, pretrained: Manifest | None
) -> Environment:
    """The job's tasks, for the `model` that it names, if any. `pretrained` needs no sources."""
    if job.access == "simulator":
        return _from_simulator(job, device, model, pretrained)
    return {"log": _from_logs, "live": _from_gymnasium}[job.access](job, device, pretrained)


def _from_simulator(
    job: Job, device: torch.device, named: Model | None, pretrained: Manifest | None
) -> Environment:
    learning = pretrained is None
    config, seed, source = job.config, job.config["seed"], job.config["source"]
    simulator, resources = build_simulator(config, device), ExitStack()
    if hasattr(simulator, "close"):
        resources.callback(simulator.close)
    probe = Probe(simulator) if learning and any(foreign_code(config["env"])) else None
    spec, episodes = simulator.spec, config["evaluation"]["episodes"]
    old, new = split_tasks(config, simulator, learning)
    meter = Meter(new, config["target"]["limit"])
    # The check queries task 0, which must be no target. With pretrained= no source may be queried.
    checked = probe.queries if probe and 0 not in new else 0

    def check() -> None:
        if probe and checked:
            meter.charge({0: checked})
            probe.check_queries()

    layout = simulator_layout(simulator)
    if pretrained:
        layout = layout.centred_like(pretrained.layout)
    scorer, sources, targets = evaluator_for(simulator, seed, episodes, meter, layout), None, None
    if isinstance(scorer, ExactEvaluator):
        job.refuse(["evaluation.episodes"] if episodes else [], "where tables give exact values")
    elif not episodes:
        job.refuse(["evaluation.source_tasks", "evaluation.alone"], "with evaluation.episodes=0")
    trial = Tasks(simulator, new or old, seed, "check", device, meter=meter)
    model, _ = choose_model(named, spec, job.unit)
    known: dict[str, Any] = {"meter": meter, "describe": describer_of(config)}
    if old and model.learns_while_acting:
        live = _live(simulator, old, seed, "source", **known)
        live.device = device
        live.use_origin(layout)
        sources = _played(live, job)
    elif old:
        memory = source["memory"] if config["trainer"]["shared"] else math.inf
        schedule = Schedule(source["repeats"], source["reuse"], source["aggregate"], memory)
        sampler = check_sampler("source.sampler", build("source.sampler", source["sampler"]), trial)
        sources = Sources(
            Tasks(simulator, old, seed, "source", device, **known),
            Sampling(source["samples"], sampler, schedule, config["rehearsal"]["tasks"]),
            cost=len(old) * schedule.cost(spec, source["samples"]),
            scorer=evaluator_for(simulator, seed, episodes, meter, layout),
            judged=old[: config["evaluation"]["source_tasks"]],
        )
    if "sampler" not in model.ignored:
        check_sampler("sampler", build("sampler", config["sampler"]), trial)
    keys = ["sampler.candidates", "source.sampler.candidates"]
    if {*keys} & {*job.given, *job.written} and trial.all_states(1):
        job.refuse(keys, "where the simulator lists its states, which are all candidates")
    if new:
        access: Access = Tasks(simulator, new, seed, "target", device, **known)
        if job.unit == LiveTasks.unit:
            access = _live(simulator, new, seed, "target", **known)
        use_origin(access, layout)
        targets = Targets(access, scorer, job.budgets, simulator.maze(new[0]))
    tabular, truth = job.choices.get("env") == "tabular", simulator.true_features()
    return Environment(
        spec,
        layout,
        sources,
        targets,
        inputs={"env.path": file_digest(config["env"]["path"])} if tabular else {},
        true_features=None if truth is None else truth.to(device),
        check=check,
        checked=checked,
        meter=meter,
        resources=resources,
    )


def _live(simulator: Simulator, indices: range, seed: int, purpose: str, **known: Any) -> LiveTasks:
    """A simulator's tasks, behind `reset` and `step`."""
    spec, make = simulator.spec, partial(as_gymnasium, simulator)
    tasks = LiveTasks(make, indices, spec.horizon, spec.discount, seed, purpose, **known)
    tasks.spec = spec
    tasks.markov = True
    tasks.task_id = simulator.task_id
    return tasks


def _played(tasks: LiveTasks, job: Job, controller: Controller | None = None) -> Sources:
    """Unless the user says otherwise, more sources are scored in preference to more episodes."""
    config, chosen = job.config, job.chosen
    if job.choices.get("experiment"):  # A preset is a protocol.
        chosen |= {"evaluation.source_tasks", "evaluation.episodes"}
    cost = len(tasks) * config["source"]["samples"]
    affordable = int(max(_SCORED_SHARE * cost, _SCORED_STEPS)) // tasks.spec.horizon
    count = config["evaluation"]["source_tasks"]
    if count and "evaluation.source_tasks" not in chosen:
        count = max(count, min(affordable, _SCORED_SOURCES))
    judged = tasks.indices[:count]
    episodes = check_episodes(config["evaluation"]["episodes"])
    if judged and "evaluation.episodes" not in chosen:
        episodes = min(episodes, max(affordable // len(judged), 1))
    return Sources(
        access=tasks,
        sampling=Sampling(config["source"]["samples"], held_out=config["rehearsal"]["tasks"]),
        cost=cost,
        scorer=SourceEvaluator(tasks, episodes, controller),
        judged=judged if episodes else (),
        journalled=True,
    )


def _from_gymnasium(job: Job, device: torch.device, pretrained: Manifest | None) -> Environment:
    config, resources = job.config, ExitStack()
    family = build_family(config)
    old, new = split_tasks(config, family, learning=pretrained is None)
    meter, sources, targets = Meter(new, config["target"]["limit"]), None, None
    known = pretrained.layout if pretrained else None
    noticed: list[str] = []
    inputs, notes = dict[str, str](), list[str]()

    def live(indices: range, purpose: str, **more: Any) -> LiveTasks:
        place = (family.horizon, family.discount, config["seed"], purpose)
        tasks = LiveTasks(
            family,
            indices,
            *place,
            layout=known,
            meter=meter,
            action_bounds=family.action_bounds,
            describe=family.describe,
            names=family.names(indices),
            **more,
        )
        resources.callback(tasks.close)
        tasks.device = device
        tasks.task_id = family.task_id
        tasks.envs.on_note = noticed.append
        tasks.envs.scored = config["evaluation"]["info"]
        if pretrained:
            tasks.use_origin(known)
            tasks.spec = replace(tasks.spec, level_dependent=pretrained.spec.level_dependent)
        if (paths := config[purpose]["logs"]) is not None:
            paths = [*map(str, paths)] if isinstance(paths, list) else str(paths)
            columns, end = config["source"]["columns"] or None, config["source"]["episode_end"]
            log = read_live_log(paths, tasks.layout, columns, end)
            tasks.logs = LiveLogs(log, indices, tasks.names, purpose)
            shares = [f"{rows:,} to {quoted(name)}" for name, rows in tasks.logs.shares.items()]
            inputs[f"{purpose}.logs"] = digest_of(paths)
            notes.extend([*log.notes, f"Of its rows, {purpose}.logs gives {', '.join(shares)}."])
        return tasks

    def check() -> None:
        if family.controller and (side := sources or targets):
            played = cast(LiveTasks, side.access)
            check_controller(family.controller, played.envs, played.indices[0])

    if old:
        tasks = live(old, "source", workers=family.workers, controller=family.teacher)
        demonstration_steps(tasks, config["source"]["samples"])
        sources = replace(_played(tasks, job, family.controller), names=family.names(old) or ())
    if new:
        tasks = live(new, "target", controller=family.controller)
        episodes = check_episodes(config["evaluation"]["episodes"])
        scorer = LiveEvaluator(tasks, episodes, family.controller)
        targets = Targets(tasks, scorer, job.budgets, names=family.names(new) or ())
        if sources:
            tasks.check_like(cast(LiveTasks, sources.access))
    return Environment(
        tasks.spec,
        tasks.layout,
        sources,
        targets,
        inputs=inputs,
        notes=[*notes, *tasks.envs.notes],
        noticed=noticed,
        check=check,
        meter=meter,
        resources=resources,
    )


def _from_logs(job: Job, device: torch.device, pretrained: Manifest | None) -> Environment:
    env = job.config["env"]
    logs, inputs = read_logs(env, None if pretrained is None else pretrained.layout)
    layout = [*logs.values()][-1][1].layout
    base = pretrained.spec if pretrained else spec_of(layout, 1)
    given = {name: env[name] for name in ("horizon", "discount") if env[name] is not None}
    spec = replace(base, **given, level_dependent=env["level_dependent"] or base.level_dependent)
    tasks = {
        role: Logged(log, name, spec, device, role == "target")
        for role, (name, log) in logs.items()
    }
    notes = [*dict.fromkeys(note for each in tasks.values() for note in each.notes())]
    targets = None
    if new := tasks.get("target"):
        targets = Targets(new, OffPolicyEvaluator(new, job.config["seed"]), [None])
        notes += new.starts()
    sources = None
    if old := tasks.get("source"):
        sampling = Sampling(held_out=job.config["rehearsal"]["tasks"])
        sources = Sources(old, sampling, names=old.log.task_names)
    meter = Meter(new.indices if new else ())
    return Environment(spec, layout, sources, targets, inputs, notes, meter=meter)
