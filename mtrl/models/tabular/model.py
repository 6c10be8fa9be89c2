"""The tabular model and its prior: counts of transitions between cells, and value iteration."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

from torch import Tensor, nn

from mtrl.access.episodic import LiveTasks
from mtrl.access.protocol import AnyTasks
from mtrl.core import ranks
from mtrl.core.belief import Typical
from mtrl.core.codec import Codec
from mtrl.core.errors import InputError
from mtrl.core.policy import Policy
from mtrl.core.protocols import Advance, DataSource
from mtrl.core.recipes import Unit
from mtrl.core.simulator import Spec
from mtrl.data.reused import Reused
from mtrl.induction import Progress
from mtrl.models.base import FeatureModel, Model, Sampling, check_live
from mtrl.models.prior import Learner, Prior
from mtrl.models.tabular.belief import TabularBelief, greedy_policy
from mtrl.models.tabular.checks import check_exploration, check_state
from mtrl.models.tabular.codecs import CODECS
from mtrl.models.tabular.collection import collect
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.describing import described, source_factors
from mtrl.models.tabular.learning import learn_table_prior
from mtrl.models.tabular.player import Exploration
from mtrl.models.tabular.posterior import TablePosterior
from mtrl.models.tabular.prior import TablePrior
from mtrl.models.tabular.trials import ExplorationTrials
from mtrl.models.tabular.visits import VisitCounts, count_visits
from mtrl.rehearsal.record import Rehearsal

_EXPLORATION = ("optimism", "impatience")


class TabularModel(FeatureModel):
    """For live tasks with discrete actions. It counts visits, and seldom uses the features.

    Its keyword arguments are the keys of `model=tabular`.
    """

    name = "tabular"
    config_type = TabularConfig
    unit = "episodes"
    settings: ClassVar[Mapping[Unit, Sequence[str]]] = {"episodes": _EXPLORATION, "queries": ()}
    ignored = ("sampler", "rehearsal.episodes")
    takes_descriptors = True

    @classmethod
    def codecs(cls) -> dict[str, Codec]:
        prior = Codec(
            TabularPrior,
            "model spec num_sources counts table:learned_table doubts descriptors "
            "controller_returns",
        )
        return {**super().codecs(), **CODECS, "TabularPrior": prior}

    def reason(self, spec: Spec, unit: Unit) -> str | None:
        if spec.box is None and unit == self.unit:
            return "the targets are played, and not known to have a continuum of states"
        return None

    def check_module(self, module: nn.Module) -> None:
        raise InputError(
            f"model=tabular counts visits to states, and would mostly ignore your "
            f"{type(module).__name__}. Use a built-in representation, or another model."
        )

    def gather(self, sources: AnyTasks, sampling: Sampling, advance: Advance) -> Any:
        if not isinstance(sources, LiveTasks):
            return super().gather(sources, sampling, advance)
        exploring = partial(advance, "Exploring the sources")
        # Each episode goes where no source has been, so they cannot be played side by side.
        rows = ranks.led(partial(collect, sources, check_live(sampling), self.config, exploring))
        return Reused(sources.spec, rows.to(sources.device))

    def prior(self, checkpoint: Progress, data: DataSource) -> "TabularPrior":
        count = partial(count_visits, data, [q.features for q in checkpoint.levels], self.config)

        def check(counts: VisitCounts) -> list[str]:
            rows, spec = self.transitions(checkpoint, data), data.spec
            doubts = check_state(rows, counts.cells, spec, self.config)
            return doubts + check_exploration(counts, spec, self.config)

        return TabularPrior(self, data.spec, data.num_tasks, count, doubts=check)

    def scratch(self, spec: Spec) -> "TabularPrior":
        return TabularPrior(self, spec, 0, None)


class TabularPrior(Prior):
    """The sources' visit `counts`, and the prior over tables that is learned from them.

    Args:
        counts: Or what makes them, when they are first needed. None if they cannot be made.
        learned_table: That prior, if it has been needed yet.
        doubts: What the sources' steps refute of a bound's assumptions, or what finds that out.
    """

    def __init__(
        self,
        model: Model,
        spec: Spec,
        num_sources: int,
        counts: VisitCounts | Callable[[], VisitCounts | None] | None,
        learned_table: TablePrior | None = None,
        doubts: Sequence[str] | Callable[[VisitCounts], Sequence[str]] = (),
        descriptors: Tensor | None = None,
        controller_returns: Tensor | None = None,
    ) -> None:
        super().__init__(model, spec, num_sources, descriptors)
        self.controller_returns = controller_returns
        self._counts = counts
        self.learned_table = learned_table
        self._doubts = doubts

    @property
    def doubts(self) -> Sequence[str]:
        if callable(self._doubts):
            bounded = self.counts is not None and self.counts.cells.exact
            self._doubts = self._doubts(self._visits()) if bounded else ()
        return self._doubts

    @property
    def counts(self) -> VisitCounts | None:
        if callable(self._counts):
            self._counts = self._counts()
        return self._counts

    def complete(self) -> None:
        if self.num_sources and self.learned_table is None:
            self.learned_table = learn_table_prior(self._visits(), self.model.config)

    def belief(self, learner: Learner, seed: int, typical: Typical) -> TabularBelief:
        self.complete()
        config = self.model.config
        usual = Exploration.default(config) if self.num_sources else Exploration.scratch(config)
        chosen = {name: learner.settings[name] for name in _EXPLORATION if name in learner.settings}
        exploration = replace(usual, **chosen, thorough=learner.needs_own_bound)
        table, plain = self.learned_table, None
        if table is not None and learner.descriptor is not None:
            assert self.descriptors is not None
            plain = table
            table = described(table, self._factors, self.descriptors, learner.descriptor)
        return TabularBelief(
            learner.spec, table, config, exploration, learner.episodes, seed, self.doubts, plain
        )

    @cached_property
    def _factors(self) -> list[Array]:
        assert self.learned_table is not None
        return source_factors(self.learned_table, self._visits(), self.num_sources)

    def source_policy(self, task: int) -> Policy:
        self.complete()
        counts, config = self._visits(), self.model.config
        posterior = TablePosterior(self.learned_table, self.spec.num_actions, config)
        table = posterior.condition_on(counts.of_tasks([task])).model(len(counts.cells))
        return greedy_policy(self.spec, counts.cells, table, config)

    def zero_shot(self, learner: Learner, typical: Typical = dict) -> Policy[Any]:
        return learner.belief().plan()

    def without(self, tasks: Sequence[int]) -> "TabularPrior":
        count = self.num_sources - len(set(tasks))
        counts = self._visits().of_tasks([*tasks], keep=False) if count else None
        return TabularPrior(self.model, self.spec, count, counts)

    def trials(
        self, budgets: Sequence[int], tasks: int | str, seed: int
    ) -> ExplorationTrials | None:
        counts = self._visits()
        if len(counts.tasks.unique()) < 2:
            return None
        return ExplorationTrials(
            self.spec,
            counts,
            self.model.config,
            budgets,
            tasks,
            seed,
            self.doubts,
            self.controller_returns,
        )

    def summary(self, rehearsal: Rehearsal | None) -> tuple[dict[str, Any], str]:
        cells = self._visits().cells
        chosen = dict(rehearsal.settings) if rehearsal else {}
        text = f"The agent tells {len(cells):,} cells apart."
        if not cells.exact:
            text += " They cut up a continuum, and the forecast leaves out what that loses."
            text += " On live sources, model=neural suits such tasks better."
        if chosen:
            keys = " ".join(f"transfer.{name}={value}" for name, value in chosen.items())
            text += f" Its rehearsal chose {keys}."
        return {"online": {"cells": len(cells), "exact": cells.exact, **chosen}}, text

    def warnings(self) -> list[str]:
        if self.counts is None or self.counts.cells.features is not None:
            return []
        return [
            "The tabular model tells these states apart by their observations, so the agent does "
            "not use the representation."
        ]

    def _visits(self) -> VisitCounts:
        if self.counts is None:
            raise InputError(
                "These features cannot start an online agent: the sources' dynamics depend on a "
                "level that their observations do not show."
            )
        return self.counts
