"""From logs to a policy and a verdict, without Hydra or files."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from mtrl.access.logged import Logged, spec_of
from mtrl.core.errors import InputError
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource
from mtrl.evaluation.off_policy import Estimate, estimate_value
from mtrl.files import Layout, Log
from mtrl.files.ranges import for_learning
from mtrl.knowledge import Knowledge
from mtrl.learning.stage import SourceStage, trainers_for
from mtrl.methods import Bayes, Method
from mtrl.models.choice import choose_model
from mtrl.trainer import Trainer, transfer

# Those of conf/env/logged.yaml.
CAUTION, IMPATIENCE = 1.0, 0.01


@dataclass(frozen=True)
class Advice:
    """What to do on one logged task.

    Attributes:
        policy: Takes observations, and gives actions, as the user's log has them.
        estimate: Its value, its `verdict` against the rule that made the log, and the `reason`.
        notes: How the log was understood. Read them.
    """

    policy: Policy
    estimate: Estimate
    notes: list[str]


@dataclass(frozen=True)
class Advisor:
    """What the logs of old tasks taught. `Advisor.fit` makes one.

    Attributes:
        layout: Pass it to `read_log` for a new task's file.

    Example:
        >>> import numpy as np
        >>> from mtrl.files import read_log
        >>> rng = np.random.default_rng(0)
        >>> sign, action = rng.integers(2, size=(2, 600))
        >>> frame = {"task": np.arange(600) % 3, "obs_0": sign, "next_obs_0": sign}
        >>> frame |= {"action": action, "reward": sign == action, "terminated": [True] * 600}
        >>> log = read_log(frame, unconfounded=True)
        >>> advisor = Advisor.fit(log.of_tasks([2], keep=False), horizon=1)
        >>> advice = advisor.advise(log.of_tasks([2]))["2"]
        >>> advice.estimate.verdict, advice.policy.act([[0], [1]]).tolist()
        ('better', [0, 1])
    """

    knowledge: Knowledge
    layout: Layout

    @classmethod
    def fit(
        cls,
        log: Log,
        horizon: int,
        discount: float = 1.0,
        *,
        level_dependent: bool = False,
        trainer: Trainer | None = None,
        seed: int = 0,
        device: torch.device | str = "cpu",
    ) -> "Advisor":
        """Learn from all tasks of `log`. Without a `trainer`, the log chooses the features."""
        log = for_learning(log)
        spec = replace(spec_of(log.layout, horizon), discount=discount)
        spec = replace(spec, level_dependent=level_dependent)
        data = Logged(log, "The log", spec, torch.device(device)).open()

        model, _ = choose_model(trainer.model if trainer else None, spec, "queries")
        trainers = trainers_for(model, spec, trainer, seed, caution=CAUTION)
        return cls(SourceStage(model, data, trainers).run().knowledge, log.layout)

    def advise(self, log: Log, method: Method | None = None, seed: int = 0) -> dict[str, Advice]:
        """Solve each task of `log` on its own. By default the `method` is a cautious `Bayes`."""
        knowledge, spec = self.knowledge, self.knowledge.spec
        if replace(log.layout, ranges=(), roles=()) != replace(self.layout, ranges=(), roles=()):
            raise InputError(
                "The log has other columns, categories or actions than the sources. Read it with "
                "read_log(..., layout=advisor.layout)."
            )
        log = for_learning(log, self.layout)
        prior = knowledge.prior_for("queries")
        if method is None:
            cautious: dict[str, Any] = {"caution": CAUTION, "impatience": IMPATIENCE}
            used = prior.model.settings["queries"]
            method = Bayes(**{name: value for name, value in cautious.items() if name in used})
        tasks = Logged(log, "The log", spec, prior.device, targets=True)
        solve = partial(_policy, knowledge, method)
        notes = tasks.notes() + tasks.starts()
        advice = {}
        for task, (name, data) in enumerate(zip(log.task_names, tasks.open().split(), strict=True)):
            policy = solve(data)
            estimate = estimate_value(spec, tasks.episodes.of_task(task), policy, solve, seed)
            advice[name] = Advice(policy.for_users_of(self.layout), estimate, notes)
        return advice


def _policy(knowledge: Knowledge, method: Method, data: DataSource) -> Policy:
    return transfer(knowledge, data, method=method)[0].policy
