"""Stable-Baselines3's DQN, which explores online from the task's own starts."""

from dataclasses import dataclass

from gymnasium.wrappers import TransformReward
from measure import Time, timed
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from target import GOAL

from mtrl.envs import as_gymnasium

STRIDE = 500


@dataclass(frozen=True)
class Online:
    """The settings of DQN that are tuned: its learning rate and its discount."""

    lr: float
    discount: float

    def curve(self, target, limit):
        """Steps, training `Time` and gap after every `STRIDE` steps, up to the goal or `limit`."""
        agent, spent = self._agent(target), Time()
        while agent.num_timesteps < limit:
            spent += timed(lambda: agent.learn(STRIDE, reset_num_timesteps=False))[1]
            gap = target.peer_gap([agent.q_net] * target.spec.horizon)
            yield agent.num_timesteps, spent, gap
            if gap <= GOAL:
                return

    def _agent(self, target):
        # DQN's Huber loss and initial weights suit values of order 1.
        scale = float(target.simulator.tables(target.index, 1).rewards.abs().max())
        agent = DQN(
            "MlpPolicy",
            TransformReward(as_gymnasium(target.simulator, target.index), lambda r: r / scale),
            learning_rate=self.lr,
            gamma=self.discount,
            buffer_size=100_000,
            learning_starts=200,
            batch_size=128,
            train_freq=4,
            target_update_interval=100,
            seed=target.seed,
            device="cpu",
        )
        # The built-in schedule spans one call of `learn`, and the curve makes many.
        agent.exploration_schedule = lambda _: max(1 - agent.num_timesteps / 2000, 0.3)
        # The default logger makes a temporary folder at each of them.
        agent.set_logger(Logger(None, []))
        return agent
