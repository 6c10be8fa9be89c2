"""Stable-Baselines3's SAC or DQN on a new task: from scratch, or fine-tuned from pooled sources."""

import io

import gymnasium
import numpy as np
from gymnasium.wrappers import FlattenObservation, TimeLimit, TransformObservation
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.monitor import Monitor

# The RL Zoo's rate for Pendulum, and mtrl's own width and discount. Targets get an update a step.
SETTINGS = {"learning_rate": 1e-3, "policy_kwargs": {"net_arch": [128, 128]}, "device": "cpu"}
# Those of the RL Zoo's DQN for Acrobot and LunarLander.
DQN_SETTINGS = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
    "policy_kwargs": {"net_arch": [256, 256]},
    "device": "cpu",
}


def as_vectors(env, horizon):
    """`env` with flat observations, as SB3 takes no Tuple and its CNN no image this small."""
    space = env.observation_space
    if space.dtype == np.uint8:
        # MiniGrid's bytes are codes up to 10. All tasks of a family must get the same scale.
        scale = 1 / 255 if env.reset(seed=0)[0].max() > 10 else 1 / 10
        scaled = gymnasium.spaces.Box(0, 255 * scale, space.shape)
        env = TransformObservation(env, lambda seen: np.float32(scale * seen), scaled)
    return TimeLimit(FlattenObservation(env), horizon)


def peer_for(env):
    """The class, and its settings."""
    discrete = isinstance(env.action_space, gymnasium.spaces.Discrete)
    return (DQN, DQN_SETTINGS) if discrete else (SAC, SETTINGS)


class Pooled(gymnasium.Env):
    """Each episode is one of a source that is drawn at random."""

    def __init__(self, envs):
        self.envs = envs
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.env = self.envs[self.np_random.integers(len(self.envs))]
        return self.env.reset(seed=int(self.np_random.integers(2**31)))

    def step(self, action):
        return self.env.step(action)


def pooled(envs, horizon, steps, discount, seed):
    """A saved peer that has had as many source steps as mtrl, with an update for every second."""
    env = as_vectors(Pooled(envs), horizon)
    kind, settings = peer_for(env)
    model = kind("MlpPolicy", env, gamma=discount, train_freq=2, seed=seed, **settings)
    model.learn(steps).save(saved := io.BytesIO())
    return saved.getvalue()


def returns(env, horizon, episodes, discount, seed, saved=None):
    """The return of each episode of learning on `env`."""
    env = Monitor(as_vectors(env, horizon))
    kind, settings = peer_for(env)
    if saved is None:
        model = kind("MlpPolicy", env, gamma=discount, train_freq=1, seed=seed, **settings)
    else:
        # It acts on its policy from the first step, and updates once it has a few to learn from.
        changed = {"train_freq": 1, "learning_starts": 0, "gradient_steps": 0}
        changed |= (
            {"exploration_initial_eps": 0.05, "exploration_final_eps": 0.05} if kind is DQN else {}
        )
        model = kind.load(io.BytesIO(saved), env, **changed)
        model.set_random_seed(seed)
        model.learn(horizon // 2)
        model.gradient_steps = 1
    model.learn(episodes * horizon - model.num_timesteps, reset_num_timesteps=False)
    return np.array(env.get_episode_rewards()).tolist()
