"""RL² (Duan et al., 2016): sb3-contrib's RecurrentPPO on several episodes joined into one trial."""

from functools import partial

import gymnasium
import numpy as np
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from mtrl import envs
from mtrl.core.experience import Experience
from mtrl.files import Layout

_ENVS = 8


def inputs(observation, step, num_actions, progress):
    """The observation, the last action, reward and end, and the share of the trial so far."""
    before = np.zeros(num_actions + 2)
    if step is not None:
        before[step.action], before[-2:] = 1.0, (step.reward, step.last)
    return np.concatenate([observation.ravel(), before, [progress]]).astype(np.float32)


class Trials(gymnasium.Env):
    """Each trial is `length` steps on one source, with a reset whenever an episode ends."""

    def __init__(self, make, sources, horizon, length):
        self._tasks, self._horizon, self._length = list(map(make, range(sources))), horizon, length
        first = self._tasks[0]
        self._layout = Layout.from_space(first.observation_space, first.action_space)
        size = np.prod(self._layout.observation_shape) + first.action_space.n + 3
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (int(size),))
        self.action_space = first.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._env, self._steps = self._tasks[self.np_random.integers(len(self._tasks))], 0
        return inputs(self._begin(), None, self.action_space.n, 0), {}

    def step(self, action):
        seen, reward, terminated, truncated, _ = self._env.step(action)
        self._steps, self._time = self._steps + 1, self._time + 1
        last = terminated or truncated or self._time == self._horizon
        seen = self._begin() if last else self._layout.encode_one(seen)
        step = Experience(seen, action, reward, seen, terminated, last)
        shown = inputs(seen, step, self.action_space.n, self._steps / self._length)
        return shown, reward, self._steps == self._length, False, {}

    def _begin(self):
        self._time = 0
        return self._layout.encode_one(self._env.reset(seed=int(self.np_random.integers(2**31)))[0])


class Recurrent:
    """Samples its actions, as an undertrained greedy policy would repeat one."""

    def __init__(self, model, length, task):
        self._model, self._length = model, length
        self._state, self._last, self._steps = None, None, 0

    def act(self, observation):
        model = self._model
        seen = inputs(observation, self._last, model.action_space.n, self._steps / self._length)
        action, self._state = model.predict(model.get_env().normalize_obs(seen), self._state)
        return int(action)

    def observe(self, step):
        self._last, self._steps = step, self._steps + 1


def trained(benchmark, run, multiple):
    """Yields a maker of actors after as many source steps as `run` took, and after a `multiple`."""
    seed, horizon, source = run.config["seed"], run.config["env"]["horizon"], run.config["source"]
    length = min(benchmark.steps or benchmark.episodes * horizon, 500)
    make = partial(getattr(envs, benchmark.env), seed=seed)
    trials = DummyVecEnv([partial(Trials, make, source["tasks"], horizon, length)] * _ENVS)
    model = RecurrentPPO(
        "MlpLstmPolicy",
        VecNormalize(trials),
        learning_rate=1e-3,
        n_steps=64,
        batch_size=64 * _ENVS,
        n_epochs=4,
        ent_coef=0.01,
        policy_kwargs={"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False},
        seed=seed,
    )
    for share in (1, multiple):
        more = share * source["tasks"] * source["samples"] - model.num_timesteps
        model.learn(more, reset_num_timesteps=False)
        yield partial(Recurrent, model, length)
