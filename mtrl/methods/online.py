"""Learning while acting, as a transfer method. Its budget is a number of episodes."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace

from mtrl.access.episodic import Actor, LiveTasks, return_of
from mtrl.access.generative import Tasks
from mtrl.access.meter import LimitError
from mtrl.core.errors import InputError, check_flag, check_float, check_int
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource, Sampler
from mtrl.core.seeding import derive_seed
from mtrl.core.simulator import Spec
from mtrl.knowledge import Knowledge
from mtrl.methods.adapt import NO_BOUND, UNLIKE, solution_of
from mtrl.methods.method import Method, Solution
from mtrl.models.neural.belief import OPTIMISM, Adapter
from mtrl.models.tabular.belief import Learner
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.learning import learn_table_prior
from mtrl.models.tabular.player import Exploration
from mtrl.models.tabular.visits import VisitCounts
from mtrl.rehearsal.bound import DEFAULT_TOLERANCE, Calibration, check_tolerance

# The bound is looked at whenever the episodes have grown by this factor.
_LOOK = 1.2


class Live(Method):
    """A method that plays episodes. A subclass defines `solve_one`."""

    live = True

    def cost(self, spec: Spec, budget: int) -> int:
        return budget * spec.horizon

    def solve(
        self,
        knowledge: Knowledge,
        targets: Tasks | LiveTasks | DataSource,
        budget: int | None,
        sampler: Sampler,
    ) -> list[Solution]:
        if not isinstance(targets, LiveTasks):
            raise InputError(f"{type(self).__name__} plays episodes, so it needs mtrl.LiveTasks.")
        episodes = check_int("transfer.episodes", budget)
        return [self.solve_one(knowledge, targets, task, episodes) for task in range(len(targets))]

    @abstractmethod
    def solve_one(
        self, knowledge: Knowledge, targets: LiveTasks, task: int, episodes: int
    ) -> Solution: ...


def played(targets: LiveTasks, task: int, actor: Actor, episodes: int) -> Iterator[float]:
    """The return of each episode. They end early if an interruption has used up `target.limit`."""
    for episode in range(episodes):
        try:
            yield return_of(targets.episode(task, (episode,), actor), targets.spec.discount)
        except LimitError:
            if not episode:
                raise
            return


class Online(Live):
    """Updates its belief after every step, and plans on it with optimism.

    Args:
        optimism: How many standard deviations a plan adds to each step's value. "auto" takes the
            rehearsal's choice, as for the next.
        impatience: While exploring, each step ahead counts less by this share.
        tolerance: Stop each target as soon as its `gap_bound` is at most this.
        prior: Use the sources. Without them this is the scratch baseline.
    """

    def __init__(
        self,
        *,
        optimism: float | str = "auto",
        impatience: float | str = "auto",
        tolerance: float | None = None,
        prior: bool = True,
    ) -> None:
        self.prior, self.tolerance = check_flag("transfer.prior", prior), check_tolerance(tolerance)
        self._given = {
            name: check_float(f"transfer.{name} (a number, or auto)", value, maximum=most)
            for name, value, most in (("optimism", optimism, 1e3), ("impatience", impatience, 0.99))
            if value != "auto"
        }

    def continuous(self) -> Method:
        if self.tolerance is not None:
            raise InputError(NO_BOUND)
        if "impatience" in self._given:
            raise InputError("transfer.impatience has no effect with continuous actions.")
        return self

    def learner(
        self, knowledge: Knowledge | None, spec: Spec, episodes: int | None, seed: int
    ) -> Learner | Adapter:
        if spec.box is not None:
            self.continuous()
            control = knowledge.control if knowledge and self.prior else None
            return Adapter(spec, control, self._given.get("optimism", OPTIMISM), seed)
        config = TabularConfig()
        if knowledge is None or not (self.prior and knowledge.sources):
            exploration = replace(Exploration.scratch(config), **self._given)
            return Learner(spec, None, config, exploration, episodes, seed)
        exploration = Exploration.default(config)
        if practice := knowledge.practice:
            exploration = Exploration(practice.optimism, practice.impatience)
        prior = learn_table_prior(tally_in(knowledge), config)
        return Learner(spec, prior, config, replace(exploration, **self._given), episodes, seed)

    def solve_one(
        self, knowledge: Knowledge, targets: LiveTasks, task: int, episodes: int
    ) -> Solution:
        seed = derive_seed(targets.seed, "agent", targets.indices[task])
        learner = self.learner(knowledge, targets.spec, episodes, seed)
        calibration = knowledge.practice.calibration if self.prior and knowledge.practice else None
        returns, look = [], 1
        for value in played(targets, task, learner, episodes):
            returns.append(value)
            if self.tolerance is not None and len(returns) == look:
                look = math.ceil(_LOOK * look)
                if (found := judged(learner, calibration, self.tolerance)).verdict == "good":
                    return replace(found, returns=returns)
        return replace(judged(learner, calibration, self.tolerance), returns=returns)

    def zero_shot(self, knowledge: Knowledge, spec: Spec) -> Policy:
        if knowledge.control is not None:
            return super().zero_shot(knowledge, spec)
        config = TabularConfig()
        prior = learn_table_prior(tally_in(knowledge), config)
        return Learner(spec, prior, config, Exploration.default(config)).policy()


def judged(
    learner: Learner | Adapter, calibration: Calibration | None, tolerance: float | None
) -> Solution:
    """The learner's policy, with a verdict if there is a `calibration`, and perhaps a bound."""
    if isinstance(learner, Adapter):
        return solution_of(learner)
    strange = learner.out_of_distribution
    found = Solution(learner.policy(), warnings=[UNLIKE] * strange)
    if calibration is None:
        return found
    if (regret := learner.regret()) is None:
        return replace(found, verdict="unsure")
    evidence = (regret, learner.player.finished, not strange)
    verdict = calibration.verdict(*evidence, tolerance or DEFAULT_TOLERANCE)
    return replace(found, gap_bound=calibration.bound(*evidence), verdict=verdict, regret=regret)


def tally_in(knowledge: Knowledge) -> VisitCounts:
    if knowledge.tally is None:
        raise InputError(
            "These features cannot start an online agent. Either the sources' dynamics depend on "
            "a level that their observations do not show, or the features were learned without "
            "a prior or stored in format 1. In the last two cases, learn them anew."
        )
    return knowledge.tally
