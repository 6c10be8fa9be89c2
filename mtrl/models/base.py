"""What `Trainer` asks of a model: whether it suits some tasks, and to learn from them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from torch import Tensor, nn

from mtrl.access.demonstrations import demonstrate, demonstration_steps
from mtrl.access.episodic import LiveTasks
from mtrl.access.generative import Tasks
from mtrl.access.protocol import AnyTasks
from mtrl.core import ranks
from mtrl.core.batches import Transitions
from mtrl.core.codec import Codec
from mtrl.core.config import ModelConfig
from mtrl.core.errors import InputError, check_int
from mtrl.core.experience import Experience, RandomActor, transitions_of
from mtrl.core.protocols import Advance, DataSource, Sampler
from mtrl.core.recipes import Unit
from mtrl.core.seeding import derive_seed
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.data.reused import Reused
from mtrl.data.schedule import Schedule
from mtrl.induction import Progress
from mtrl.rehearsal.record import Rehearsal
from mtrl.representations.checks import check_representation
from mtrl.samplers import Uniform

if TYPE_CHECKING:
    from mtrl.models.prior import Prior


@dataclass(frozen=True)
class Sampling:
    """How sources are sampled. See `Trainer.fit` for the first three.

    Attributes:
        held_out: How many sources a model may keep back, if it is rehearsed while it learns.
    """

    samples: int | None = None
    sampler: Sampler | None = None
    schedule: Schedule | None = None
    held_out: int | str = "auto"


class Checkpoint(Protocol):
    """All that a fit needs in order to go on after its `step`-th round."""

    @property
    def step(self) -> int: ...

    @property
    def position(self) -> int:
        """Where its `figures` stand on TensorBoard's horizontal axis."""

    @property
    def figures(self) -> Mapping[str, float]:
        """The round's losses and returns, by their tags."""

    @property
    def levels(self) -> Sequence[QFunction]:
        """The sources' Q-functions so far, if it has any, which end at level H."""

    @property
    def rehearsal(self) -> Rehearsal | None:
        """That of a model which is rehearsed while it learns."""


class Training(Protocol):
    """The trainer, as a model sees it."""

    representation: nn.Module
    seed: int

    @property
    def loss(self) -> nn.Module | None:
        """The user's own, if their fitter has one."""

    def rounds(self, spec: Spec) -> int: ...

    def learn_features(self, data: DataSource, resume: Progress | None) -> Iterator[Progress]: ...


class Model(ABC):
    """A likelihood with its planner. Its keyword arguments are the fields of its `config`.

    Attributes:
        name: Its option in the config group `model`.
        checkpoint_type: That of what `fit` yields, and can go on from.
        unit: What the budgets count that it is made for, and rehearsed in.
        settings: For each unit that it can serve, the method's settings that its belief uses.
        ignored: The sections and keys of the config that have no effect with it.
        bounded: Whether a rehearsal can give its policies a bound on the gap.
        learns_while_acting: Whether it plays its sources while it learns, and so in one process.
        takes_descriptors: Whether its beliefs start from what the user knows about a task.
    """

    name: ClassVar[str]
    config_type: ClassVar[type[ModelConfig]] = ModelConfig
    checkpoint_type: ClassVar[type] = object
    unit: ClassVar[Unit]
    settings: ClassVar[Mapping[Unit, Sequence[str]]]
    ignored: ClassVar[Sequence[str]] = ()
    bounded: ClassVar[bool] = True
    learns_while_acting: ClassVar[bool] = False
    takes_descriptors: ClassVar[bool] = False

    def __init__(self, **hyperparameters: Any) -> None:
        self.config: Any = self.config_type(**hyperparameters)

    def __repr__(self) -> str:
        changed = self.config.model_dump(exclude_defaults=True)
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in changed.items())})"

    @classmethod
    def codecs(cls) -> dict[str, Codec]:
        """How it is stored, by the name of each kind. A subclass adds its checkpoint and prior."""
        config = cls.config_type
        return {
            config.__name__: Codec(config, " ".join(config.model_fields)),
            cls.__name__: Codec(cls, "config", lambda config: cls(**dict(config))),
        }

    def reason(self, spec: Spec, unit: Unit) -> str | None:
        """Why `model=auto` should choose it for such targets, if it should."""
        return None

    def check(self, spec: Spec, unit: Unit) -> None:
        """Refuse tasks that it cannot serve."""
        if unit not in self.settings:
            raise InputError(
                f"model={self.name} cannot learn a target from {unit}. Leave model at auto."
            )

    def check_module(self, module: nn.Module) -> None:  # noqa: B027
        """Refuse a user's own `module` that it would ignore, if the user has named this model."""

    def check_features(self, module: nn.Module, spec: Spec) -> None:
        """Refuse a `module` that does not give the features that it needs for such tasks."""
        check_representation(module, spec.observation_shape, spec.num_actions)

    def check_descriptors(self) -> None:
        """Refuse tasks with descriptors, if it would ignore them."""
        if not self.takes_descriptors:
            raise InputError(f"model={self.name} makes no use of descriptors. Leave them out.")

    def check_sampling(self, spec: Spec, sources: int, sampling: Sampling) -> None:  # noqa: B027
        """Refuse, before any step, a `sampling` of so many sources that it could not learn from."""

    def recipe(self, recipe: Mapping[str, Any], named: bool, spec: Spec) -> Mapping[str, Any]:
        """Its module for the recipe of `representation=`, which the user may have `named`."""
        return recipe

    def default_module(self, spec: Spec, seed: int) -> nn.Module | None:
        """φ where the user gives none. None leaves that to the choice among classes of features."""
        return None

    def gather(self, sources: AnyTasks, sampling: Sampling, advance: Advance) -> Any:
        """The data that `fit` takes. Live sources act at random, and stored data stays as it is."""
        if isinstance(sources, LiveTasks):
            play = partial(_play_at_random, sources, check_live(sampling), advance)
            return Reused(sources.spec, ranks.led(play).to(sources.device))
        if isinstance(sources, Tasks):
            samples = check_int("source.samples", sampling.samples)
            schedule = sampling.schedule or Schedule()
            return schedule.query(sources, samples, sampling.sampler or Uniform(), source=True)
        if (sampling.samples, sampling.sampler, sampling.schedule) != (None, None, None):
            raise InputError(
                "Samples, a sampler or a schedule were given, but the data is already there."
            )
        return sources

    @abstractmethod
    def fit(
        self, training: Training, data: Any, resume: Any, advance: Advance
    ) -> Iterator[Checkpoint]:
        """Learn from `data`, with a checkpoint after each round. `resume` is an earlier one."""

    def transitions(self, checkpoint: Any, data: Any) -> Transitions:
        """The sources' transitions at the last `checkpoint` of a fit to `data`."""
        return Transitions.join([data.transitions(stage) for stage in data.spec.stages])

    def on_policy(self, checkpoint: Any, prior: "Prior") -> Tensor | None:
        """Which of those `[M]` followed a live source's policy as it improved, if any did."""
        return None

    @abstractmethod
    def prior(self, checkpoint: Any, data: Any) -> "Prior":
        """The prior over tasks, from the last checkpoint of a fit to `data`."""

    def scratch(self, spec: Spec) -> "Prior":
        """The prior of no sources, for a run that has only baselines."""
        raise InputError(f"model={self.name} needs source tasks.")


class FeatureModel(Model):
    """A model of discrete actions on the features of Algorithm 1. One fit serves all of them."""

    checkpoint_type = Progress

    def check(self, spec: Spec, unit: Unit) -> None:
        if spec.box is not None:
            raise InputError(
                f"model={self.name} lists every action, which continuous ones do not allow. "
                "Use model=neural."
            )
        super().check(spec, unit)

    def fit(
        self, training: Training, data: DataSource, resume: Progress | None, advance: Advance
    ) -> Iterator[Progress]:
        work, rounds = "Learning features", training.rounds(data.spec)
        advance(work, resume.step if resume else 0, rounds)
        for progress in training.learn_features(data, resume):
            yield progress
            advance(work, progress.step, rounds)


def check_live(sampling: Sampling) -> int:
    """The steps on each live source, whose states no sampler can choose."""
    if sampling.sampler is not None or sampling.schedule is not None:
        raise InputError("A sampler or a schedule was given, but live sources are played.")
    return check_int("source.samples", sampling.samples)


def _play_at_random(sources: LiveTasks, samples: int, advance: Advance) -> Transitions:
    steps = demonstrated_steps(sources, samples)
    for task, played in enumerate(steps):
        while len(played) < samples:
            actor = RandomActor(sources.spec, derive_seed(sources.seed, task, len(played)))
            played += sources.episode(task, (len(played),), actor, samples - len(played))
        advance("Playing the sources", task + 1, len(steps))
    return with_logs(transitions_of(steps), sources)


def demonstrated_steps(sources: LiveTasks, samples: int) -> list[list[Experience]]:
    """Those of the user's controller on each source, which are the first of its `samples`."""
    most = demonstration_steps(sources, samples)
    return [demonstrate(sources, task, most) for task in range(len(sources))]


def with_logs(rows: Transitions, sources: LiveTasks) -> Transitions:
    """The `rows` of all `sources`, each task's after the user's logs of it."""
    if (logged := sources.logged(range(len(sources)))) is None:
        return rows
    joined = Transitions.join(
        [logged.as_bytes() if rows.observations.itemsize == 1 else logged, rows]
    )
    return joined[joined.tasks.argsort(stable=True)]
