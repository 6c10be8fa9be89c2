"""What every model promises, on the three built-in ones and on that of examples/custom_model.py."""

import copy
import runpy
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import torch
from torch import nn

import mtrl
from mtrl.core.errors import InputError
from mtrl.core.seeding import seeded_globally, stream
from mtrl.data import Reused
from mtrl.envs import StepwiseSimulator
from mtrl.knowledge import Knowledge
from mtrl.methods import Bayes, Online
from mtrl.models import Learner, LinearModel, NeuralModel, TabularModel
from mtrl.models.base import Sampling
from mtrl.representations import Linear
from mtrl.representations.networks import ActionMLP
from mtrl.runs import archive
from mtrl.samplers import Uniform
from tests.fixtures import sliders
from tests.fixtures.commands import ROOT
from tests.fixtures.sources import source_data
from tests.fixtures.tables import Ladder

SOURCES, TARGET, BUDGET = 8, 8, 30


class Ring(StepwiseSimulator):
    """Go left, stay or go right among five cells. A step pays minus the distance to the goal.

    As five is odd, no two actions tie. The sources' goals centre on cell 1, and the target's is 3.
    """

    num_tasks, num_actions = 9, 3
    observations = torch.eye(5)
    # From cell 0, the target's goal is two steps away.
    best_return = -1.0

    def sample_state(self, rng):
        return rng.integers(5, size=1)

    def start(self, task, rng):
        return np.zeros(1, int)

    def observe(self, state, rng):
        return np.eye(5)[state.item()]

    def transition(self, task, state, action, rng):
        cell = (state + action - 1) % 5
        return cell, -float(min((cell.item() - task) % 5, (task - cell.item()) % 5)), False

    def module(self):
        return Linear((5,), num_actions=3, dim=15, intercept=True)


class Sliders(sliders.Sliders):
    observations = torch.linspace(-1, 1, 5)[:, None]
    best_return = sliders.best_return(sliders.goal_of(TARGET))

    def module(self):
        return ActionMLP((1,), 1, 16, [32])


SMALL_NETWORKS = {
    "offline_rounds": 2,
    "min_updates": 150,
    "model_batch_size": 64,
    "td_batch_size": 64,
    "reward_width": 32,
    "reward_features": 16,
    "actor_critic_width": 32,
    "search_samples": 32,
    "max_fine_tune_updates": 20,
}


@dataclass(frozen=True)
class Case:
    """A model, and what it should do.

    Attributes:
        other_family: One that it cannot serve.
        changed: A hyperparameter with another value, which acts after the last checkpoint.
        rounds: How many checkpoints it has.
        takes_settings: Whether `Bayes(caution=)` and a sampler mean anything to it.
        slack: The share of zero-shot's loss that may remain after the budget.
    """

    kind: type
    changed: dict
    family: StepwiseSimulator = field(default_factory=lambda: Ring(horizon=4))
    other_family: StepwiseSimulator = field(default_factory=lambda: Sliders(sliders.HORIZON))
    hyperparameters: dict = field(default_factory=dict)
    rounds: int = 3
    takes_settings: bool = False
    slack: float = 0.0

    def trainer(self, **changes):
        with seeded_globally("module"):
            module = self.family.module()
        return mtrl.Trainer(module, model=self.kind(**self.hyperparameters | changes))

    def target(self):
        return mtrl.Tasks(self.family, [TARGET], purpose="target")

    def actions(self, policy):
        """`[H, B, ...]`, at each level and each of the family's observations."""
        levels = range(1, self.family.horizon + 1)
        return torch.stack([policy.act(self.family.observations, level) for level in levels])

    def loss(self, policy):
        """How much less than the optimum `policy` earns on the target. Nothing is random."""
        family = self.family
        state = family.start(TARGET, None)
        total = 0.0
        for level in range(1, family.horizon + 1):
            action = policy.act(family.observe(state, None)[None], level)[0].numpy()
            state, reward, _ = family.transition(TARGET, state, action, None)
            total += reward
        return family.best_return - total


def policy_reuse():
    return runpy.run_path(str(ROOT / "examples/custom_model.py"))["PolicyReuse"]


CASES = {
    "linear": lambda: Case(LinearModel, {"source_ridge": 10.0}, takes_settings=True),
    "tabular": lambda: Case(TabularModel, {"min_concentration": 10.0}),
    "neural": lambda: Case(
        NeuralModel,
        {"broad_inflation": 50.0},
        family=Sliders(sliders.HORIZON),
        other_family=Ring(horizon=4),
        hyperparameters=SMALL_NETWORKS,
        rounds=2,
        slack=0.5,
    ),
    "custom": lambda: Case(policy_reuse(), {"noise": 10.0}),
}


@dataclass(frozen=True)
class Fitted:
    data: Reused
    checkpoints: list
    knowledge: Knowledge


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return CASES[request.param]()


@pytest.fixture(scope="module")
def fitted(case):
    data, checkpoints = source_data(mtrl.Tasks(case.family, range(SOURCES)), 150), []
    return Fitted(data, checkpoints, case.trainer().fit(data, on_progress=checkpoints.append))


@pytest.fixture(scope="module")
def solution(case, fitted):
    return mtrl.transfer(fitted.knowledge, case.target(), BUDGET)[0]


def belief_of(case, knowledge):
    return Learner(knowledge.prior_for("queries"), knowledge.spec).belief(0, case.target().typical)


def information(belief, data):
    rows = data.transitions(1)
    return belief.information(rows.observations, rows.actions)


def assert_close(actions, others):
    """Equal, but for the rounding of continuous actions in float32."""
    torch.testing.assert_close(actions, others, rtol=1e-5, atol=0)


def assert_same(case, knowledge, other, data):
    """Both give the same policies before and after `data`, and would ask the same next."""
    beliefs = [belief_of(case, each).condition(data) for each in (knowledge, other)]
    assert torch.equal(*(information(belief, data) for belief in beliefs))
    for policies in (
        [belief.plan() for belief in beliefs],
        [each.source_policy(1) for each in (knowledge, other)],
        [each.zero_shot_policy() for each in (knowledge, other)],
    ):
        assert torch.equal(*map(case.actions, policies))


@pytest.mark.slow
def test_the_named_model_serves_the_targets(case, fitted):
    prior = fitted.knowledge.prior_for("queries")
    assert (type(prior.model), prior.num_sources) == (case.kind, SOURCES)


def test_a_fit_reports_a_checkpoint_with_its_losses_after_each_round(case, fitted):
    assert [each.step for each in fitted.checkpoints] == list(range(1, case.rounds + 1))
    for checkpoint in fitted.checkpoints:
        assert checkpoint.figures
        assert np.isfinite(list(checkpoint.figures.values())).all()


@pytest.mark.slow
def test_a_fit_goes_on_from_each_stored_checkpoint_to_the_same_end(
    case, fitted, solution, tmp_path
):
    for checkpoint in fitted.checkpoints:
        archive.save(tmp_path / "checkpoint", checkpoint)
        stored, later = archive.load(tmp_path / "checkpoint", nn.Identity), []
        knowledge = case.trainer().fit(fitted.data, resume=stored, on_progress=later.append)
        assert [each.step for each in later] == list(range(checkpoint.step + 1, case.rounds + 1))
        assert_same(case, knowledge, fitted.knowledge, solution.data)


def test_what_is_no_checkpoint_of_the_model_is_refused_before_any_query(case, fitted):
    sources = mtrl.Tasks(case.family, range(SOURCES))
    with pytest.raises(InputError, match=r"resume is a Knowledge.*on_progress"):
        case.trainer().fit(sources, 150, resume=fitted.knowledge)
    assert sum(sources.queries) == 0


def test_stored_knowledge_opens_as_it_was(case, fitted, solution, tmp_path):
    archive.save(tmp_path / "knowledge", fitted.knowledge)
    opened = archive.load(tmp_path / "knowledge", nn.Identity)
    assert type(opened.prior_for("queries").model) is case.kind
    assert_same(case, opened, fitted.knowledge, solution.data)


def test_conditioning_leaves_the_old_belief_as_it_was(case, fitted, solution):
    belief, untouched = belief_of(case, fitted.knowledge), belief_of(case, fitted.knowledge)
    informed = belief.condition(solution.data)
    assert not torch.equal(case.actions(informed.plan()), case.actions(untouched.plan()))
    assert torch.equal(case.actions(belief.plan()), case.actions(untouched.plan()))
    assert torch.equal(information(belief, solution.data), information(untouched, solution.data))


def test_information_falls_where_data_was_added(case, fitted, solution):
    belief = belief_of(case, fitted.knowledge)
    before = information(belief, solution.data)
    after = information(belief.condition(solution.data), solution.data)
    assert before.shape == (BUDGET,)
    assert (after < before).all()


def test_the_plan_after_data_beats_zero_shot_on_the_true_task(case, fitted, solution):
    zero_shot = case.loss(Bayes().zero_shot(fitted.knowledge, case.family.spec))
    assert zero_shot > 1
    assert -1e-6 <= case.loss(solution.policy) <= case.slack * zero_shot


def test_the_prior_without_all_sources_is_scratch(case, fitted, solution):
    spec, prior = case.family.spec, fitted.knowledge.prior_for("queries")
    bare = prior.without(range(SOURCES))
    if bare.features:
        scratch = Knowledge.fixed(spec, fitted.knowledge.features)
    else:
        scratch = Knowledge(spec, {prior.model.name: prior.model.scratch(spec)})
    few = Reused(spec, solution.data.transitions(1)[:4])
    (ablated,) = mtrl.transfer(fitted.knowledge, few, method=Bayes(prior=False))
    (expected,) = mtrl.transfer(scratch, few)
    (informed,) = mtrl.transfer(fitted.knowledge, few)
    assert bare.num_sources == 0
    assert torch.equal(case.actions(ablated.policy), case.actions(expected.policy))
    assert not torch.equal(case.actions(ablated.policy), case.actions(informed.policy))


def test_queries_are_counted_and_a_smaller_budget_asks_the_first_of_them(case, fitted, solution):
    family = copy.copy(case.family)
    calls = []
    family.transition = lambda *query: calls.append(query) or case.family.transition(*query)
    target = replace(case, family=family).target()
    (smaller,) = mtrl.transfer(fitted.knowledge, target, 11)
    assert (len(calls), target.queries, solution.data.queries) == (11, [11], [BUDGET])
    first = solution.data.transitions(1)[:11]
    for name, column in smaller.data.transitions(1).columns.items():
        assert torch.equal(column, first.columns[name]), name


def test_a_log_of_the_queried_rows_gives_the_same_policy(case, fitted, solution):
    log = Reused(case.family.spec, solution.data.transitions(1))
    (logged,) = mtrl.transfer(fitted.knowledge, log)
    assert_close(case.actions(logged.policy), case.actions(solution.policy))


def test_a_policy_is_a_module_whose_actions_do_not_depend_on_the_batch(case, fitted, solution):
    observations = case.family.observations
    order = torch.randperm(len(observations), generator=stream("order"))
    for policy in (solution.policy, fitted.knowledge.source_policy(1)):
        assert isinstance(policy, nn.Module)
        together = policy(observations, 1)
        alone = torch.cat([policy(each[None], 1) for each in observations])
        assert len(together.unique()) > 1
        assert_close(alone, together)
        assert_close(policy(observations[order], 1), alone[order])


def test_a_setting_is_used_or_refused_before_any_query(case, fitted, solution):
    knowledge, target = fitted.knowledge, case.target()
    if case.takes_settings:
        (cautious,) = mtrl.transfer(knowledge, solution.data, method=Bayes(caution=1.0))
        (plain,) = mtrl.transfer(knowledge, solution.data)
        observations = case.family.observations
        assert (
            cautious.policy.q_values(observations).sum() < plain.policy.q_values(observations).sum()
        )
        with pytest.raises(InputError, match=r"transfer\.optimism has no effect with model="):
            Online(optimism=1.0).check_model(case.kind())
        return
    with pytest.raises(InputError, match=r"transfer\.impatience has no effect with model="):
        mtrl.transfer(knowledge, target, BUDGET, Bayes(impatience=0.1))
    with pytest.raises(InputError, match=r"transfer\.tolerance needs a bound"):
        mtrl.transfer(knowledge, target, BUDGET, Bayes(tolerance=0.1))
    with pytest.raises(InputError, match="A sampler was given, but model="):
        mtrl.transfer(knowledge, target, BUDGET, sampler=Uniform())
    assert target.queries == [0]


def test_a_misspelt_hyperparameter_is_refused(case):
    ((name, value),) = case.changed.items()
    with pytest.raises(InputError, match=f"Did you mean {name}"):
        case.kind(**{f"{name}s": value})


def test_tasks_that_the_model_cannot_serve_are_refused_before_any_query(case, fitted):
    tasks = mtrl.Tasks(case.other_family, range(2))
    with pytest.raises(InputError, match=f"model={case.kind.name} .*continuous"):
        case.trainer().fit(tasks, 10)
    with pytest.raises(InputError, match="must have the same kind"):
        mtrl.transfer(fitted.knowledge, tasks, 10)
    assert tasks.queries == [0, 0]


def test_a_changed_hyperparameter_reaches_the_learner_and_is_stored(
    case, fitted, solution, tmp_path
):
    changed = case.trainer(**case.changed).fit(fitted.data, resume=fitted.checkpoints[-1])
    archive.save(tmp_path / "knowledge", changed)
    opened = archive.load(tmp_path / "knowledge", nn.Identity)
    usual, direct, stored = (
        information(belief_of(case, each).condition(solution.data), solution.data)
        for each in (fitted.knowledge, changed, opened)
    )
    assert not torch.allclose(direct, usual, rtol=0.01, atol=0)
    assert torch.equal(stored, direct)


def test_a_model_with_no_way_of_its_own_plays_live_sources_at_random_for_their_samples():
    sources = mtrl.LiveTasks(Ladder, range(3), horizon=8)
    rows = LinearModel().gather(sources, Sampling(samples=100), lambda *_: None).transitions(1)
    assert sources.queries == rows.tasks.bincount().tolist() == [100] * 3
    assert 0.4 < rows.actions.float().mean() < 0.6
