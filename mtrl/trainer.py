"""Algorithms 1 and 2. Both run `induction.backward_induction`, which has their line numbers."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import nn

from mtrl.access.episodic import LiveTasks
from mtrl.core import ranks
from mtrl.core.errors import DivergenceError, InputError, check_flag, check_float, check_int
from mtrl.core.features import FeatureMap, Scaling
from mtrl.core.protocols import DataSource, Fit, Fitter, Sampler
from mtrl.core.reprs import brief
from mtrl.core.seeding import derive_seed
from mtrl.core.values import QFunction
from mtrl.data import Reused, Schedule, Tasks
from mtrl.fitters import Alternating, Frozen, Gradient
from mtrl.fitters.frozen import check_ridge
from mtrl.induction import ValueRule, backward_induction, diverged
from mtrl.knowledge import Knowledge
from mtrl.methods import Bayes, Online
from mtrl.methods.method import Method, Solution, solve_checked
from mtrl.models.linear.learning import learn_priors
from mtrl.models.neural.rounds import fixed_rounds
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.visits import count_visits
from mtrl.representations import Linear
from mtrl.representations.radial import Radial, placed
from mtrl.samplers import Uniform, Variance
from mtrl.sweeps import Sweep


@dataclass(frozen=True)
class Progress:
    """All that `Trainer.fit` needs to go on after `step` levels or sweeps.

    Attributes:
        fit: The last fit, with its losses and its optimiser's state.
        levels: The source Q-functions that are known so far, which end at level H.
    """

    step: int
    fit: Fit
    levels: Sequence[QFunction]

    __repr__ = brief


class Trainer:
    """Learns a representation jointly with T task heads at each level, and transfers it.

    Args:
        representation: Maps observations `[B, ...]` to `[B, k]` or `[B, A, d]`. A copy is trained.
            With continuous actions it maps observations and actions `[B, m]` to `[B, d]`, and of
            the other arguments only the `seed` applies.
        fitter: Solves line 11. See `default_fitter`.
        shared: One representation for all levels, trained in sweeps over reused transitions.
            Otherwise each level gets its own, as in the paper.
        sweeps: With `shared`, how often the labels are renewed and the features fitted to them.
        next_targets: With `shared`, how many functions of the next observation are extra labels.
        next_sweeps: How many of the sweeps use those labels. None means all.
        ridge: With `shared`, that of the heads between sweeps. See `Frozen`, also for `caution`.
        clip: Keep each source V within the range of its labels.
        tremble: Plan as if this share of actions were random, which keeps a margin from failure.
        seed: Decides the fitter's random choices.

    Attributes:
        knowledge: What `fit` learned.

    Example:
        >>> from mtrl.envs import NoisyGrid
        >>> env = NoisyGrid(num_sources=40, num_targets=1, observation_dim=30)
        >>> trainer = Trainer(Linear((30,), num_actions=4, dim=76))
        >>> knowledge = trainer.fit(Tasks(env, range(40)), samples=300)
        >>> (solution,) = trainer.transfer(Tasks(env, [40], purpose="target"), budget=40)
        >>> solution.policy.act(torch.eye(30)[:3], level=1).shape
        torch.Size([3])
    """

    def __init__(
        self,
        representation: nn.Module,
        fitter: Fitter | None = None,
        *,
        shared: bool = True,
        sweeps: int = 3,
        next_targets: int = 16,
        next_sweeps: int | None = None,
        ridge: float | str = "auto",
        clip: bool = True,
        caution: float = 0.0,
        tremble: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.representation, self.seed = representation, seed
        self.fitter = fitter or default_fitter(representation)
        self.shared = check_flag("trainer.shared", shared)
        self._rule = ValueRule.checked("trainer", clip, tremble)
        self.sweeps = check_int("trainer.sweeps", sweeps)
        self.next_targets = check_int("trainer.next_targets", next_targets, 0, 10_000)
        self.next_sweeps = (
            sweeps if next_sweeps is None else check_int("trainer.next_sweeps", next_sweeps)
        )
        check_ridge("trainer.ridge", ridge)
        self.ridge, self.caution = ridge, check_float("trainer.caution", caution)
        self.knowledge: Knowledge | None = None

    def fit(
        self,
        sources: Tasks | DataSource,
        samples: int | None = None,
        sampler: Sampler | None = None,
        schedule: Schedule | None = None,
        *,
        prior: bool = True,
        resume: Progress | None = None,
        on_progress: Callable[[Progress], None] = lambda progress: None,
    ) -> Knowledge:
        """Algorithm 1, followed by the prior that `Bayes` needs.

        Args:
            sources: T tasks to query, or data that is already there.
            samples: N, the pairs of each task. This and the next two go with tasks to query.
            sampler: Draws the pairs. By default `Uniform`.
            schedule: How they are queried. By default once, for all levels.
            prior: Learn the prior too.
            resume: Go on from this report to `on_progress`.
            on_progress: Called after each level or sweep.
        """
        data = source_data(sources, samples, sampler, schedule)
        if data.spec.box is not None:
            self.knowledge = self._fit_control(data)
            return self.knowledge
        progress = resume or Progress(0, Fit(self._untrained(data)), [])
        if self.shared:
            levels = self._fit_shared(data, progress, on_progress)
        else:
            levels = self._fit_each_level(data, progress, on_progress)
        features = [q.features for q in levels]
        found = Knowledge(data.spec, features, levels)
        self.knowledge = with_priors(found, data) if prior else found
        return self.knowledge

    def transfer(
        self,
        targets: Tasks | LiveTasks | DataSource,
        budget: int | None = None,
        method: Method | None = None,
        sampler: Sampler | None = None,
    ) -> list[Solution]:
        """Algorithm 2 with the features that `fit` learned. See `transfer`."""
        if self.knowledge is None:
            raise InputError("Nothing has been learned yet: call fit before transfer.")
        return transfer(self.knowledge, targets, budget, method, sampler)

    def _fit_control(self, data: DataSource) -> Knowledge:
        if not isinstance(data, Reused):
            raise InputError("Continuous actions need reused transitions: set source.reuse=true.")
        *_, last = fixed_rounds(self.representation, data.spec, data.transitions(1), self.seed)
        return Knowledge(data.spec, (), control=last.control)

    def _fit_each_level(
        self, data: DataSource, start: Progress, report: Callable[[Progress], None]
    ) -> list[QFunction]:
        if isinstance(data, Reused) and data.partial:
            raise InputError("The schedule's memory limit needs a shared representation; raise it.")
        levels = list(start.levels)
        for level in backward_induction(
            data, self.fitter, start.fit, self._rule, seed=self.seed, later=start.levels
        ):
            levels = [level.q, *levels]
            report(Progress(len(levels), level.fit, levels))
        return levels

    def _fit_shared(
        self, data: DataSource, start: Progress, report: Callable[[Progress], None]
    ) -> list[QFunction]:
        if not isinstance(data, Reused):
            raise InputError("trainer.shared=true needs reused transitions: set source.reuse=true.")
        # A shard must have rows at every level. Without shards, each rank fits all tasks alike.
        stages = (data.transitions(stage).tasks for stage in data.spec.stages)
        sharing = ranks.size() > 1 and getattr(self.fitter, "shards", False)
        if not (sharing and all(len(each.unique()) == data.num_tasks for each in stages)):
            return self._sweeps(data, start, report)
        with ranks.sharded(data.num_tasks) as tasks:
            return self._sweeps(data.shard(tasks), start, report)

    def _sweeps(
        self, data: Reused, start: Progress, report: Callable[[Progress], None]
    ) -> list[QFunction]:
        def sweep(fit: Fit, step: int) -> Sweep:
            heads = Frozen(self.ridge, self.caution)
            return Sweep.run(data, fit.features, heads, self._rule, last=step == self.sweeps)

        fit = start.fit
        if isinstance(self.fitter, Frozen):  # Every sweep would be the same.
            levels = sweep(fit, self.sweeps).of_all_shards
            if start.step < self.sweeps:
                report(Progress(self.sweeps, fit, levels))
            return levels
        found = sweep(fit, start.step)
        for step in range(start.step + 1, self.sweeps + 1):
            extra = self.next_targets if step <= self.next_sweeps else 0
            labels = found.stacked(data, extra, first=step == 1)
            del found  # It and the labels are the largest things in memory.
            try:
                fit = self.fitter(labels, fit, derive_seed(self.seed, "sweep", step))
            except DivergenceError as error:
                raise diverged(f"levels 1 to {data.spec.horizon}, sweep {step}", error) from None
            del labels
            found = sweep(fit, step)
            report(Progress(step, fit, found.of_all_shards))
        return found.of_all_shards

    def _untrained(self, data: DataSource) -> FeatureMap:
        spec = data.spec
        every = spec.standardize or isinstance(self.representation, Radial)
        samples = [data.pairs(level).observations for level in (spec.stages if every else [1])]
        seen = torch.cat(samples) if len(samples) > 1 else samples[0]
        scaling = Scaling.of(seen).hiding(spec.actions) if spec.standardize else None
        module = copy.deepcopy(self.representation).to(seen.device)
        return placed(FeatureMap(module, spec.actions, scaling), seen)


def with_priors(knowledge: Knowledge, data: DataSource) -> Knowledge:
    """`knowledge` with the prior of `Bayes`, and the tally of `Online`, from all of `data`."""
    features = knowledge.features
    return replace(
        knowledge,
        priors=learn_priors(features, data),
        tally=count_visits(data, features, TabularConfig()),
    )


def default_fitter(module: nn.Module, auto_dim: bool = False) -> Fitter:
    """`Frozen` for landmarks, `Alternating` for `Linear`, and `Gradient` for any other module."""
    if isinstance(module, Radial):
        return Frozen()
    return (Alternating if isinstance(module, Linear) else Gradient)(auto_dim=auto_dim)


def transfer(
    knowledge: Knowledge,
    targets: Tasks | LiveTasks | DataSource,
    budget: int | None = None,
    method: Method | None = None,
    sampler: Sampler | None = None,
) -> list[Solution]:
    """Algorithm 2: solve each target on its own, on frozen features.

    Args:
        knowledge: From `Trainer.fit` or a loaded run.
        targets: Tasks to query or to play, or data that is already there.
        budget: For each task to query, in the method's unit.
        method: `Bayes` by default, or `Online` for live tasks. `Ridge()` is the paper's.
        sampler: Chooses the queries. By default `Variance`.
    """
    knowledge.check_fits(targets.spec)
    method = method or (Online() if isinstance(targets, LiveTasks) else Bayes())
    if not isinstance(method, Method):
        raise InputError(f"The method is {method!r}; it must be an mtrl.methods.Method.")
    if targets.spec.box is not None:
        if sampler is not None:
            raise InputError("A sampler was given, but the belief chooses continuous actions.")
        method = method.continuous()
    if isinstance(targets, LiveTasks) and sampler is not None:
        raise InputError("A sampler was given, but a live task's states cannot be chosen.")
    if isinstance(targets, Tasks | LiveTasks):
        check_int("budget", budget)
    elif budget is not None or sampler is not None:
        raise InputError("A budget or a sampler was given, but the target's data is already there.")
    return solve_checked(method, knowledge, targets, budget, sampler or Variance())


def source_data(
    sources: Tasks | DataSource,
    samples: int | None,
    sampler: Sampler | None,
    schedule: Schedule | None,
) -> DataSource:
    """The data that `Trainer.fit` trains on, given its first four arguments."""
    if isinstance(sources, LiveTasks):
        raise InputError(
            "Live sources must be explored first: use mtrl.explore(sources, trainer=…)."
        )
    if not isinstance(sources, Tasks):
        if (samples, sampler, schedule) != (None, None, None):
            raise InputError(
                "Samples, a sampler or a schedule were given, but the data is already there."
            )
        return sources
    samples, sampler = check_int("source.samples", samples), sampler or Uniform()
    return (schedule or Schedule()).query(sources, samples, sampler, source=True)
