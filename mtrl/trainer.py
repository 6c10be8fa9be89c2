"""`Trainer`, which drives every model, and Algorithms 1 and 2.

Both algorithms run `induction.backward_induction`, which has their line numbers.
"""

import copy
import inspect
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

import torch
from torch import nn

from mtrl.access.protocol import AnyTasks, described_by, layout_of, resumable, unit_of, use_origin
from mtrl.core import ranks
from mtrl.core.errors import DivergenceError, InputError, check_flag, check_float, check_int
from mtrl.core.features import FeatureMap, Scaling
from mtrl.core.protocols import Advance, DataSource, Fit, Fitter, Sampler, silent
from mtrl.core.recipes import is_below
from mtrl.core.seeding import derive_seed
from mtrl.core.simulator import Spec
from mtrl.data import Reused, Schedule
from mtrl.fitters import Alternating, Frozen, Gradient, SquaredError
from mtrl.fitters.frozen import check_ridge
from mtrl.induction import Progress, backward_induction, diverged
from mtrl.knowledge import Knowledge
from mtrl.methods import Bayes, Online
from mtrl.methods.method import Method, Solution, check_method, solve_checked
from mtrl.models.base import Checkpoint, Model, Sampling
from mtrl.models.choice import choose_model, named_model, reason_against_table, sharing_a_fit
from mtrl.models.linear.model import LinearModel, LinearPrior
from mtrl.representations import Linear
from mtrl.representations.radial import Radial, placed
from mtrl.samplers import Variance
from mtrl.sweeps import Sweep

_SETTINGS = ("shared", "sweeps", "next_targets", "next_sweeps", "ridge", "clip", "caution")
_DEFAULT_METHODS: dict[str | None, Callable[[], Method]] = {
    None: Bayes,
    "queries": Bayes,
    "episodes": Online,
}


class Trainer:
    """Learns a representation jointly with T task heads at each level, and transfers it.

    Args:
        representation: Maps observations `[B, ...]` to `[B, k]` or `[B, A, d]`. A copy is trained.
            For the neural model it may also map observations and actions `[B, m]` to `[B, d]`.
        fitter: Solves line 11. See `default_fitter`.
        model: "linear", "tabular" or "neural", or a `Model` with its hyperparameters. "auto"
            chooses by the sources and the module. The neural model takes no other argument but
            the `seed`, and a fitter `Gradient(loss=…)`.
        shared: One representation for all levels, trained in sweeps over reused transitions.
            Otherwise each level gets its own, as in the paper.
        sweeps: With `shared`, how often the labels are renewed and the features fitted to them.
        next_targets: With `shared`, how many functions of the next observation are extra labels.
        next_sweeps: How many of the sweeps use those labels. None means all.
        ridge: With `shared`, that of the heads between sweeps. See `Frozen`, also for `caution`.
        clip: Keep each source V within the range of its labels.
        seed: Decides the fitter's random choices.

    Attributes:
        knowledge: What `fit` learned.

    Example:
        >>> from mtrl import Tasks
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
        model: Model | str = "auto",
        shared: bool = True,
        sweeps: int = 3,
        next_targets: int = 16,
        next_sweeps: int | None = None,
        ridge: float | str = "auto",
        clip: bool = True,
        caution: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.representation = representation
        self.fitter = fitter or default_fitter(representation)
        self.model = named_model(model)
        self.shared = check_flag("trainer.shared", shared)
        self.sweeps = check_int("trainer.sweeps", sweeps)
        self.next_targets = check_int("trainer.next_targets", next_targets, 0, 10_000)
        self.next_sweeps = next_sweeps
        if next_sweeps is not None:
            check_int("trainer.next_sweeps", next_sweeps)
        check_ridge("trainer.ridge", ridge)
        self.ridge = ridge
        self.clip = check_flag("trainer.clip", clip)
        self.caution = check_float("trainer.caution", caution)
        self.seed = seed
        self.knowledge: Knowledge | None = None
        self._fitter_given = fitter is not None
        if self.model and not type(representation).__module__.startswith("mtrl."):
            self.model.check_module(representation)

    @property
    def loss(self) -> nn.Module | None:
        """The user's own, if the fitter is `Gradient` and has one."""
        loss = self.fitter.loss if isinstance(self.fitter, Gradient) else None
        return None if type(loss) is SquaredError else loss

    def fit(
        self,
        sources: AnyTasks,
        samples: int | None = None,
        sampler: Sampler | None = None,
        schedule: Schedule | None = None,
        *,
        prior: bool = True,
        resume: Checkpoint | None = None,
        on_progress: Callable[[Any], None] = lambda checkpoint: None,
    ) -> Knowledge:
        """Learn the model from the sources. With discrete actions, that begins with Algorithm 1.

        Args:
            sources: T tasks to query or to play, or data that is already there.
            samples: N, the pairs or the steps of each task.
            sampler: Draws the pairs of tasks to query. By default `Uniform`.
            schedule: How they are queried. By default once, for all levels.
            prior: Learn the prior too, and not just the features and their heads.
            resume: Go on from this report to `on_progress`. The neural model can also go on from
                its last one, with more `samples` of live sources or with further ones after them.
            on_progress: Is given a checkpoint after each level, sweep or round.
        """
        model = self.model_for(sources) if prior else self._model_of_features(sources)
        if described_by(sources) is not None:
            model.check_descriptors()
        self.check_used(model, *([] if prior else ["prior"]))
        if resume is not None and not isinstance(resume, model.checkpoint_type):
            raise InputError(
                f"resume is a {type(resume).__name__}; it must be a checkpoint that a fit of "
                f"model={model.name} gave to on_progress."
            )
        with resumable(sources, (self, samples)) as tasks:
            data = model.gather(tasks, Sampling(samples, sampler, schedule), silent)
            knowledge = self.train(model, data, resume, on_progress)
        if prior:
            knowledge.priors[model.name].complete()
        else:
            bare = LinearPrior(LinearModel(), data.spec, knowledge.features, knowledge.sources)
            knowledge = Knowledge(data.spec, {LinearModel.name: bare})
        knowledge.describe_sources(described_by(sources))
        self.knowledge = replace(knowledge, layout=layout_of(sources))
        return self.knowledge

    def transfer(
        self,
        targets: AnyTasks,
        budget: int | None = None,
        method: Method | None = None,
        sampler: Sampler | None = None,
    ) -> list[Solution]:
        """Algorithm 2 with the features that `fit` learned. See `transfer`."""
        if self.knowledge is None:
            raise InputError("Nothing has been learned yet: call fit before transfer.")
        return transfer(self.knowledge, targets, budget, method, sampler)

    def model_for(self, sources: AnyTasks) -> Model:
        """The one that was named, or that suits the `sources`, the module and the settings."""
        free = self.model is None and not self._changed()
        network = not isinstance(self.representation, Linear | Radial)
        against = reason_against_table(sources, network) if free and network else None
        return choose_model(self.model, sources.spec, unit_of(sources) or "queries", against)[0]

    def _model_of_features(self, sources: AnyTasks) -> Model:
        return choose_model(self.model, sources.spec, unit_of(sources) or "queries")[0]

    def _changed(self) -> list[str]:
        """The arguments of Algorithm 1 that do not have their defaults."""
        defaults = inspect.signature(Trainer).parameters
        changed = [name for name in _SETTINGS if getattr(self, name) != defaults[name].default]
        settings = vars(self.fitter) | {"loss": None} if self.loss else None
        only_a_loss = settings == vars(Gradient()) | {"loss": None}
        return [*changed, "fitter"] if self._fitter_given and not only_a_loss else changed

    def check_used(self, model: Model, *others: str) -> None:
        """Refuse arguments that were changed, and `others` of `fit`, if `model` ignores them."""
        for name in (*self._changed(), *others):
            if is_below(f"trainer.{name}", model.ignored):
                raise InputError(f"{name} was set, but it has no effect with model={model.name}.")

    def train(
        self,
        model: Model,
        data: Any,
        resume: Checkpoint | None = None,
        on_progress: Callable[[Any], None] = lambda checkpoint: None,
        advance: Advance = silent,
    ) -> Knowledge:
        """The loop of `fit`, on what `model` has gathered. A prior waits until it is needed."""
        last = resume
        with closing(
            cast(Generator[Any, None, None], model.fit(self, data, resume, advance))
        ) as checkpoints:
            for last in checkpoints:
                on_progress(last)
        assert last is not None
        priors = {each.name: each.prior(last, data) for each in sharing_a_fit(model)}
        rehearsals = {model.name: last.rehearsal} if last.rehearsal else {}
        floor = model.transitions(last, data).lowest_return(data.spec.horizon, data.spec.discount)
        named = self.model.name if self.model else None
        return Knowledge(data.spec, priors, rehearsals, named, floor=floor)

    def rounds(self, spec: Spec) -> int:
        """How many checkpoints `learn_features` has."""
        return self.sweeps if self.shared else spec.horizon

    def learn_features(self, data: DataSource, resume: Progress | None) -> Iterator[Progress]:
        """Algorithm 1, with a checkpoint after each level or, if `shared`, after each sweep."""
        start = resume or Progress(0, Fit(self._untrained(data)), [])
        if start.step < self.rounds(data.spec):
            yield from (self._fit_shared if self.shared else self._fit_each_level)(data, start)

    def _fit_each_level(self, data: DataSource, start: Progress) -> Iterator[Progress]:
        if getattr(data, "partial", False):
            raise InputError("The schedule's memory limit needs a shared representation; raise it.")
        levels = list(start.levels)
        for level in backward_induction(
            data, self.fitter, start.fit, clip=self.clip, seed=self.seed, later=start.levels
        ):
            levels = [level.q, *levels]
            yield Progress(len(levels), level.fit, levels)

    def _fit_shared(self, data: DataSource, start: Progress) -> Iterator[Progress]:
        if not isinstance(data, Reused):
            raise InputError("trainer.shared=true needs reused transitions: set source.reuse=true.")
        # A shard must have rows at every level. Without shards, each rank fits all tasks alike.
        stages = (data.transitions(stage).tasks for stage in data.spec.stages)
        sharing = ranks.size() > 1 and getattr(self.fitter, "shards", False)
        if sharing and all(len(each.unique()) == data.num_tasks for each in stages):
            with ranks.sharded(data.num_tasks) as tasks:
                yield from self._fit_in_sweeps(data.shard(tasks), start)
        else:
            yield from self._fit_in_sweeps(data, start)

    def _fit_in_sweeps(self, data: Reused, start: Progress) -> Iterator[Progress]:
        def run_sweep(fit: Fit, step: int) -> Sweep:
            heads = Frozen(self.ridge, self.caution)
            return Sweep.run(data, fit.features, heads, self.clip, last=step == self.sweeps)

        fit = start.fit
        if isinstance(self.fitter, Frozen):  # Every sweep would be the same.
            yield Progress(self.sweeps, fit, run_sweep(fit, self.sweeps).of_all_shards)
            return
        sweep = run_sweep(fit, start.step)
        for step in range(start.step + 1, self.sweeps + 1):
            extra = self.next_targets if step <= (self.next_sweeps or self.sweeps) else 0
            labels = sweep.stacked(data, extra, first=step == 1)
            del sweep  # It and the labels are the largest things in memory.
            try:
                fit = self.fitter(labels, fit, derive_seed(self.seed, "sweep", step))
            except DivergenceError as error:
                raise diverged(f"levels 1 to {data.spec.horizon}, sweep {step}", error) from None
            del labels
            sweep = run_sweep(fit, step)
            yield Progress(step, fit, sweep.of_all_shards)

    def _untrained(self, data: DataSource) -> FeatureMap:
        spec = data.spec
        every = spec.standardize or isinstance(self.representation, Radial)
        samples = [data.pairs(level).observations for level in (spec.stages if every else [1])]
        seen = torch.cat(samples) if len(samples) > 1 else samples[0]
        scaling = Scaling.of(seen).hiding(spec.actions) if spec.standardize else None
        module = copy.deepcopy(self.representation).to(seen.device)
        return placed(FeatureMap(module, spec.actions, scaling), seen)


def default_fitter(module: nn.Module, auto_dim: bool = False) -> Fitter:
    """`Frozen` for landmarks, `Alternating` for `Linear`, and `Gradient` for any other module."""
    if isinstance(module, Radial):
        return Frozen()
    return (Alternating if isinstance(module, Linear) else Gradient)(auto_dim=auto_dim)


def transfer(
    knowledge: Knowledge,
    targets: AnyTasks,
    budget: int | None = None,
    method: Method | None = None,
    sampler: Sampler | None = None,
) -> list[Solution]:
    """Algorithm 2: solve each target on its own, on frozen features.

    If a target raises an error, call this again with the same arguments. What the `targets` have
    already answered is then not paid for again.

    Args:
        knowledge: From `Trainer.fit` or a loaded run.
        targets: Tasks to query or to play, or data that is already there.
        budget: For each task to query, in the method's unit.
        method: `Bayes` by default, or `Online` for live tasks. `Ridge()` is the paper's.
        sampler: Chooses the queries. By default `Variance`.
    """
    knowledge.check_fits(targets.spec)
    unit = unit_of(targets)
    method = check_method(method or _DEFAULT_METHODS[unit]())
    if unit is None and (budget is not None or sampler is not None):
        raise InputError("A budget or a sampler was given, but the target's data is already there.")
    if sampler is not None:
        model = knowledge.prior_for(unit or "queries").model
        if "sampler" in model.ignored:
            raise InputError(f"A sampler was given, but model={model.name} chooses without one.")
    if knowledge.num_sources:  # Also where they had no origin.
        use_origin(targets, knowledge.layout)
    work = (knowledge, type(method), repr(vars(method)))
    size = 0 if unit is None else check_int("budget", budget)
    with resumable(targets, work, lambda: method.cost(targets.spec, size)) as tasks:
        return solve_checked(method, knowledge, tasks, budget, sampler or Variance())
