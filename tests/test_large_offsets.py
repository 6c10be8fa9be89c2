"""States 1.7e9 + k keep their differences under every kind of access. Action 1 is right from 7."""

from pathlib import Path

import numpy as np
import pytest
import torch

import mtrl
from mtrl.deploy.export import export
from mtrl.envs import as_gymnasium
from mtrl.files import read_log
from mtrl.models.neural.model import NeuralModel
from tests.fixtures import offsets
from tests.fixtures.commands import refusal, succeed, train, working_directory  # noqa: F401
from tests.fixtures.exported import Exported
from tests.fixtures.offsets import BEST, HORIZON, OFFSET, STATES, Batched, Dial, Stepwise, Throttle

LIVE = (
    f"env=episodic env.make=tests.fixtures.offsets.Dial env.horizon={HORIZON} env.num_tasks=3 "
    "transfer.episodes=[4] evaluation.episodes=2 trust=true"
)
LEARN = "source.tasks=2 source.samples=200 rehearsal.tasks=0 baselines=[]"
SIMULATOR = "env=custom env._target_=tests.fixtures.offsets.Stepwise env.horizon=2"
SOLVE = f"{SIMULATOR} transfer.queries=[60] evaluation.episodes=10 trust=true"


@pytest.fixture(autouse=True)
def _fresh_calls(monkeypatch):
    monkeypatch.setattr(offsets, "CALLS", {"steps": 0, "fail_at": None})


def actions(policy):
    return policy.act(STATES, 1).tolist()


def live(indices, make=Dial, **options):
    return mtrl.LiveTasks(make, indices, HORIZON, **options)


@pytest.mark.slow
def test_live_targets_agents_and_the_export_use_the_sources_origin():
    sources = live(range(2))
    knowledge = mtrl.explore(sources, 200, episodes=2)
    # One random walk shows that the states are whole numbers.
    assert offsets.CALLS["steps"] == sum(sources.queries) == 400 + HORIZON
    # Left to itself, this target would be centred on 5 or more.
    target = live([9], lambda task: Dial(task, least=5), purpose="target")
    (solution,) = mtrl.transfer(knowledge, target, 3)
    assert target.layout.ranges == sources.layout.ranges
    assert actions(solution.policy) == actions(knowledge.source_policy(0)) == BEST
    export(solution.policy, Path("policy.onnx"))
    assert Exported("policy.onnx").act(STATES, 1).tolist() == BEST

    agent = mtrl.Agent(knowledge, Dial(9), episodes=1)
    for k in range(9):
        agent.observe(STATES[k], BEST[k], 1.0, STATES[k + 1], False, k == 8)
    agent.save("agent")
    assert actions(mtrl.load("agent").policy()) == BEST


@pytest.mark.slow
def test_continuous_actions_see_the_differences_too():
    model = NeuralModel(min_updates=3, model_batch_size=16, td_batch_size=16, search_samples=10)
    knowledge = mtrl.explore(live(range(2), Throttle), 150, episodes=1, model=model)
    policy = knowledge.source_policy(0)
    normalizer = knowledge.priors["neural"].control.model.normalizer
    states = normalizer.states(torch.from_numpy(policy.layout.encode(STATES)))
    assert states[:, 0].diff().tolist() == pytest.approx([1 / np.arange(10).std()] * 9, rel=0.15)
    export(policy, Path("policy.onnx"))
    expected = policy.act(STATES, 1).numpy()
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(Exported("policy.onnx").act(STATES, 1), expected, atol=1e-4)


def test_a_large_first_reading_among_small_ones_gives_no_origin():
    class WarmsUp(Dial):
        def reset(self, **options):
            return super().reset(**options)[0] + OFFSET, {}

    tasks = live([0], lambda task: WarmsUp(task, offset=0.0))
    mtrl.explore(tasks, 20, episodes=1)
    assert not tasks.layout.has_origin


def test_differences_that_no_one_origin_can_keep_are_reported():
    with pytest.warns(UserWarning, match="Task 1: the observations .* look the same in float32"):
        mtrl.explore(live(range(2), lambda task: Dial(task, offset=OFFSET * task)), 20, episodes=1)


@pytest.mark.parametrize("family", [Stepwise, Batched])
@pytest.mark.slow
def test_a_simulators_states_are_told_apart_at_no_query(family):
    simulator = family(horizon=2)
    sources = mtrl.Tasks(simulator, range(4))
    assert offsets.CALLS["steps"] == 0
    knowledge = mtrl.rehearse(sources, 40, samples=150, tasks=2, episodes=8)
    assert knowledge.rehearsal.forecast(40).normalized_gap < 0.05
    target = mtrl.Tasks(family(horizon=2, least=5), [4], purpose="target")
    (solution,) = mtrl.transfer(knowledge, target, 40)
    assert actions(solution.policy) == BEST
    assert mtrl.evaluate(simulator, 4, solution.policy, episodes=20).value == 2
    assert mtrl.check_env(simulator)

    env = as_gymnasium(simulator, 4)
    assert env.reset(seed=0)[0] in env.observation_space
    assert {env.reset(seed=seed)[0][0] - OFFSET for seed in range(80)} == set(range(10))
    assert mtrl.Agent(knowledge, env).policy().act(STATES, 1).tolist() == BEST


@pytest.mark.slow
def test_a_resumed_run_keeps_the_origin_of_its_first_steps():
    offsets.CALLS["fail_at"] = 100
    assert "The dial broke" in refusal(f"{LIVE} {LEARN} hydra.run.dir=run")
    # Another origin would shift the later steps against the journalled ones.
    offsets.CALLS["least"] = 5
    succeed("resume=run trust=true")
    run = mtrl.load("run", trust=True)
    assert run.layout.ranges[0].origin < OFFSET + 5
    assert actions(run.policy(0, "source")) == actions(run.policy()) == BEST
    assert run.results["rows"][0]["value"] == HORIZON

    train(f"{LIVE} pretrained=run baselines=[]", "again")
    assert mtrl.load("again", trust=True).layout == run.layout
    (solution,) = mtrl.transfer(run.knowledge, live([9], purpose="target"), 2)
    assert actions(solution.policy) == BEST
    Path("states.csv").write_text("obs_0\n" + "\n".join(map(str, STATES[:, 0])))
    succeed("predict again states.csv --out out.csv")
    assert np.loadtxt("out.csv", delimiter=",", skiprows=1)[:, -1].tolist() == BEST


def test_a_run_without_sources_stores_its_targets_origin():
    train(LIVE.replace("[4]", "[20]") + " source.tasks=0 baselines=[scratch]", "run")
    assert actions(mtrl.load("run", trust=True).policy(0, "scratch")) == BEST


@pytest.mark.slow
def test_features_from_a_simulator_serve_other_simulators_and_its_logs():
    small = "source.samples=150 rehearsal.tasks=0 representation=one_hot"
    rows = train(f"{SOLVE} {small} baselines=[]", "run")["rows"]
    assert rows[0]["value"] == 2
    assert actions(mtrl.load("run", trust=True).policy()) == BEST
    rows = train(f"{SOLVE} +env.least=5 pretrained=run baselines=[]", "again")["rows"]
    assert rows[0]["value"] == 2
    assert actions(mtrl.load("again", trust=True).policy()) == BEST

    for how in ("--samples 100", "--episodes 50"):
        succeed(f"collect {SIMULATOR} {how} --out log{how[2]}.csv")
        assert set(read_log(f"log{how[2]}.csv").observations[:, 0]) == set(STATES[:, 0])
    train("env=logged env.target=logs.csv pretrained=run baselines=[] trust=true", "logged")
    assert actions(mtrl.load("logged", trust=True).policy()) == BEST


def test_an_offset_of_the_rewards_misleads_no_cautious_policy():
    k, action = np.random.default_rng(0).integers([[10], [2]], size=(2, 1200))
    frame = {"task": np.arange(1200) % 3, "episode": np.arange(1200), "obs_0": OFFSET + k}
    frame |= {"action": action, "reward": 1e6 + (action == (k >= 7))}
    log = read_log(frame, episode_end="terminal")
    advisor = mtrl.Advisor.fit(log.of_tasks([2], keep=False), horizon=1)
    assert actions(advisor.advise(log.of_tasks([2]))["2"].policy) == BEST
