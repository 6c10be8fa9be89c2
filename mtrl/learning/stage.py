"""The one source stage: gather the sources' data, choose the features, fit, and rehearse."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

from mtrl.access.generative import Tasks
from mtrl.access.protocol import Access, AnyTasks, controller_returns, described_by
from mtrl.core import ranks
from mtrl.core.protocols import Advance, silent
from mtrl.core.simulator import Spec
from mtrl.knowledge import Knowledge
from mtrl.learning.candidates import CANDIDATES, SAMPLE, candidates_for, first_candidate
from mtrl.learning.choice import FeatureTrials
from mtrl.learning.logged import choose_on_log, enough
from mtrl.learning.script import Script
from mtrl.models.base import Checkpoint, Model, Sampling
from mtrl.rehearsal.driver import rehearse
from mtrl.rehearsal.record import OWN
from mtrl.trainer import Trainer

# The user's own trainer, or else what makes that of each named class of features.
Trainers = Trainer | Callable[[str], Trainer]
# The name of the best class of features, and the error of each that was tried.
Choice = tuple[str, Mapping[str, float]]


class Recorder:
    """Keeps the checkpoints of each class of features. This one only hands them on."""

    def __init__(self, on_progress: Callable[[Any], None] = lambda checkpoint: None) -> None:
        self._on_progress = on_progress

    def latest(self, name: str, trainer: Trainer) -> Checkpoint | None:
        return None

    def record(self, name: str, checkpoint: Checkpoint) -> None:
        self._on_progress(checkpoint)

    def choice(self, choose: Callable[[], Choice]) -> Choice:
        return choose()


@dataclass(frozen=True)
class Learned:
    """The `knowledge` from `data`, on the `chosen` class of features among those `tried`."""

    knowledge: Knowledge
    data: Any
    chosen: str
    tried: Mapping[str, float]


@dataclass(frozen=True)
class SourceStage:
    """What to learn from which sources. Python's fronts and the command line both `run` this.

    Attributes:
        script: The rehearsal by queries, which also chooses among the classes of features.
        episodes: The budgets at which to rehearse an agent, if any.
        seed: That of the agent's rehearsal.
    """

    model: Model
    sources: AnyTasks
    trainers: Trainers
    sampling: Sampling = field(default_factory=Sampling)
    script: Script | None = None
    episodes: Sequence[int] = ()
    seed: int = 0
    advance: Advance = silent
    recorder: Recorder = field(default_factory=Recorder)

    def run(self) -> Learned:
        if described_by(self.sources) is not None:
            self.model.check_descriptors()
        data = self.model.gather(self.sources, self.sampling, self.advance)
        tried: Mapping[str, float] = {}
        if self.script is not None:
            sources = cast(Tasks, self.sources)
            names = contenders(self.trainers, sources.spec, sources)
            trials = FeatureTrials(names, partial(self._fit, data), sources, data, self.script)
            rehearsal = rehearse(trials, self.advance)
            knowledge = trials.winner.with_prior(trials.winner.priors[self.model.name], rehearsal)
            chosen, tried = rehearsal.chosen, rehearsal.tried
        else:
            if isinstance(self.trainers, Trainer):
                chosen = OWN
            elif self.model.unit == "episodes":  # Its features matter little, so any that suit do.
                chosen = first_candidate(data)
            else:
                data = enough(data)
                comparing = partial(self.advance, "Comparing features")
                choose = partial(choose_on_log, data, self.trainers, comparing)
                chosen, tried = self.recorder.choice(choose)
            knowledge = self._fit(data, chosen)
        knowledge.priors[self.model.name].complete()
        knowledge.describe_sources(described_by(self.sources))
        returns = ranks.led(partial(controller_returns, self.sources))
        knowledge.priors[self.model.name].controller_returns = returns
        if self.episodes:
            held_out = self.sampling.held_out
            knowledge = rehearse_prior(knowledge, self.episodes, held_out, self.seed, self.advance)
        return Learned(knowledge, data, chosen, tried)

    def _fit(self, data: Any, name: str) -> Knowledge:
        def advance(work: str, done: int, total: int) -> None:
            self.advance(work if name == OWN else f"{work}: {name}", done, total)

        trainer = self.trainers if isinstance(self.trainers, Trainer) else self.trainers(name)
        resume = self.recorder.latest(name, trainer)
        return trainer.train(self.model, data, resume, partial(self.recorder.record, name), advance)


def trainers_for(
    model: Model,
    spec: Spec,
    trainer: Trainer | None,
    seed: int,
    named: Model | None = None,
    **settings: Any,
) -> Trainers:
    """The user's `trainer`, that of the model's default module, or those of the candidates."""
    if trainer is not None:
        trainer.check_used(model)
        return trainer
    if (module := model.default_module(spec, seed)) is not None:
        return Trainer(module, model=named or "auto", seed=seed)
    return lambda name: CANDIDATES[name].trainer(spec, seed, model=named or "auto", **settings)


def contenders(trainers: Trainers, spec: Spec, sources: Access) -> list[str]:
    """The classes of features that a rehearsal by queries may try."""
    if isinstance(trainers, Trainer):
        return [OWN]
    return candidates_for(spec, sources.observations(spec.stages, SAMPLE))


def rehearse_prior(
    knowledge: Knowledge, episodes: Sequence[int], tasks: int | str, seed: int, advance: Advance
) -> Knowledge:
    """`knowledge` with an agent's rehearsal on so many `tasks`, if that takes no step of theirs."""
    prior = knowledge.prior_for("episodes")
    trials = None if tasks == 0 else prior.trials(episodes, tasks, seed)
    return knowledge if trials is None else knowledge.with_prior(prior, rehearse(trials, advance))
