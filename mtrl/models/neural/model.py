"""The neural model and its prior: a world model that is linear in a task vector, and a planner."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mtrl.access.episodic import LiveTasks
from mtrl.access.generative import Tasks
from mtrl.access.interaction import Paths
from mtrl.access.protocol import AnyTasks
from mtrl.core.batches import Transitions
from mtrl.core.belief import Typical
from mtrl.core.codec import Codec
from mtrl.core.errors import InputError
from mtrl.core.policy import Policy
from mtrl.core.protocols import Advance
from mtrl.core.recipes import Unit
from mtrl.core.simulator import Spec
from mtrl.data.reused import Reused
from mtrl.models.base import Model, Sampling, Training, check_live
from mtrl.models.neural.belief import NeuralBelief
from mtrl.models.neural.codecs import CODECS
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.live_rounds import LiveRounds
from mtrl.models.neural.modules import check_module, default_module, recipe_for
from mtrl.models.neural.planner import ControllerLevel, levels_of
from mtrl.models.neural.rounds import Round, fixed_rounds
from mtrl.models.neural.trials import held_out
from mtrl.models.prior import Learner, Prior
from mtrl.rehearsal.record import Rehearsal


@dataclass(frozen=True)
class _Unplayed:
    """Live sources, which are played while the model learns."""

    tasks: LiveTasks
    samples: int
    held_out: int | str
    spec: Spec


class NeuralModel(Model):
    """For continuous actions, and for live tasks whose states are too many for a table.

    Its keyword arguments are the keys of `model=neural`.
    """

    name = "neural"
    config_type = NeuralConfig
    checkpoint_type = Round
    unit = "episodes"
    settings: ClassVar[Mapping[Unit, Sequence[str]]] = {
        "episodes": ("optimism",),
        "queries": ("caution",),
    }
    ignored = (
        *("fitter", "trainer", "sampler", "representation.blocks", "rehearsal.episodes"),
        *(f"source.{key}" for key in ("sampler", "repeats", "reuse", "aggregate", "memory")),
        "evaluation.alone",
    )
    bounded = False
    learns_while_acting = True
    takes_descriptors = True

    @classmethod
    def codecs(cls) -> dict[str, Codec]:
        prior = Codec(NeuralPrior, "model spec control")
        return {**super().codecs(), **CODECS, "NeuralPrior": prior}

    def reason(self, spec: Spec, unit: Unit) -> str | None:
        return None if spec.box is None else "the actions are continuous"

    def check(self, spec: Spec, unit: Unit) -> None:
        if spec.level_dependent:
            raise InputError(
                "model=neural needs the same dynamics at every level. Put the level into the "
                "observation instead of setting level_dependent."
            )

    def check_sampling(self, spec: Spec, sources: int, sampling: Sampling) -> None:
        if sampling.samples is not None:
            held_out(sources, sampling.samples, spec.horizon, sampling.held_out)

    def recipe(self, recipe: Mapping[str, Any], named: bool, spec: Spec) -> Mapping[str, Any]:
        return recipe_for(recipe, named, spec, self.config)

    def default_module(self, spec: Spec, seed: int) -> nn.Module:
        return default_module(spec, self.config, seed)

    def check_features(self, module: nn.Module, spec: Spec) -> None:
        check_module(module, spec, self.config)

    def gather(self, sources: AnyTasks, sampling: Sampling, advance: Advance) -> Any:
        if isinstance(sources, Tasks) and sources.spec.box is None:
            raise InputError(
                "model=neural queries a simulator only with continuous actions. With discrete ones "
                "it needs live envs or logs."
            )
        if isinstance(sources, LiveTasks):
            return _Unplayed(sources, check_live(sampling), sampling.held_out, sources.spec)
        return super().gather(sources, sampling, advance)

    def fit(
        self, training: Training, data: Any, resume: Round | None, advance: Advance
    ) -> Iterator[Round]:
        module, config, loss = training.representation, self.config, training.loss
        if isinstance(data, _Unplayed):
            tasks, samples = data.tasks, data.samples
            live = LiveRounds(module, tasks, samples, config, data.held_out, advance, loss)
            yield from live.run(resume)
            return
        if not isinstance(data, Reused):
            raise InputError("model=neural needs reused transitions: set source.reuse=true.")
        rows = data.transitions(1)
        for checkpoint in fixed_rounds(
            module, data.spec, rows, training.seed, config, resume, loss
        ):
            yield checkpoint
            advance("Learning to act", checkpoint.step, checkpoint.steps)

    def transitions(self, checkpoint: Round, data: Any) -> Transitions:
        if checkpoint.collected is None:
            return super().transitions(checkpoint, data)
        rows = checkpoint.collected.rows
        return rows[rows.tasks.argsort(stable=True)]

    def on_policy(self, checkpoint: Round, prior: Prior) -> Tensor | None:
        """The episodes that followed their task's vector, on the sources that were not held out."""
        if checkpoint.collected is None:
            return None
        tasks = checkpoint.collected.rows.tasks
        held = len(checkpoint.rehearsal.gaps) if checkpoint.rehearsal else 0
        followed = checkpoint.collected.on_policy & (tasks < prior.num_sources - held)
        return followed[tasks.argsort(stable=True)]

    def prior(self, checkpoint: Round, data: Any) -> "NeuralPrior":
        return NeuralPrior(self, data.spec, checkpoint.control)

    def scratch(self, spec: Spec) -> "NeuralPrior":
        return NeuralPrior(self, spec, None)


class NeuralPrior(Prior):
    """The sources' `control`: the world model, their vectors, and an actor-critic for them all."""

    def __init__(self, model: Model, spec: Spec, control: TrainedControl | None) -> None:
        sources = len(control.prior.vectors) if control else 0
        super().__init__(model, spec, sources, control.prior.descriptors if control else None)
        self.control = control

    @property
    def device(self) -> torch.device:
        return self.control.device if self.control else super().device

    def belief(self, learner: Learner, seed: int, typical: Typical) -> NeuralBelief:
        config = self.model.config
        if "optimism" in learner.settings:
            config = config.with_values(optimism=learner.settings["optimism"])
        if caution := learner.settings.get("caution"):
            config = config.with_values(fine_tune_imitation=caution * config.imitation_weight)
        distilled_at = typical if caution else dict
        return NeuralBelief(
            learner.spec, self.control, config, seed, learner.descriptor, distilled_at
        )

    def acquire(self, learner: Learner, tasks: Tasks, stops: Sequence[int]) -> Paths:
        if self.control and self.control.history:
            raise InputError(
                "The sources' state includes the previous observation, which a query lacks. Play "
                "the targets, or learn with model.history=false."
            )
        return super().acquire(learner, tasks, stops)

    def describe_sources(self, descriptors: Tensor) -> None:
        assert self.control is not None
        super().describe_sources(descriptors)
        prior = replace(self.control.prior, descriptors=descriptors)
        self.control = replace(self.control, prior=prior)

    def source_policy(self, task: int) -> Policy[ControllerLevel]:
        assert self.control is not None
        control, scales = self.control, self.control.reward_scales
        if scales:
            control = replace(control, reward_scales=scales.of_tasks([task]))
        return Policy(
            self.spec, levels_of(control, control.prior.vectors[task][None], self.spec.horizon)
        )

    def mean_policy(self) -> Policy[ControllerLevel]:
        assert self.control is not None
        vector = self.control.prior.vectors.mean(0, keepdim=True)
        control = replace(self.control, reward_scales=None)
        return Policy(self.spec, levels_of(control, vector, self.spec.horizon))

    def zero_shot(self, learner: Learner, typical: Typical = dict) -> Policy[Any]:
        if learner.settings.get("caution") and typical():
            return learner.belief(typical=typical).plan()
        return super().zero_shot(learner)

    def without(self, tasks: Sequence[int]) -> "NeuralPrior":
        """Only the prior of none of the sources, as the networks have learned from them all."""
        if set(tasks) != set(range(self.num_sources)):
            raise InputError("The neural model cannot forget some of its sources. Learn it anew.")
        history = bool(self.control and self.control.history)
        model = NeuralModel(**dict(self.model.config.with_values(history=history)))
        return NeuralPrior(model, self.spec, None)

    def summary(self, rehearsal: Rehearsal | None) -> tuple[dict[str, Any], str]:
        assert self.control is not None
        flags, depth = self.control.prior.varies, self.control.depth
        parts = {"dynamics": flags[:-2].any(), "rewards": flags[-2], "endings": flags[-1]}
        varies = [name for name, differs in parts.items() if differs]
        entry = {
            "dim": self.control.model.feature_dim,
            "varies": varies,
            "depth": depth,
            "history": self.control.history,
            "embeddings": self.control.prior.embed(self.control.prior.vectors).tolist(),
            "tried": dict(rehearsal.tried) if rehearsal else {},
        }
        tasks = f"differ in their {' and '.join(varies)}" if varies else "seem to be alike"
        planner = f"searches to a depth of {depth}" if depth else "needs no search"
        text = f"The tasks {tasks}, and the agent {planner}."
        if self.control.history:
            text += " One observation does not show the state, so it uses the previous one too."
        return {"control": entry}, text
