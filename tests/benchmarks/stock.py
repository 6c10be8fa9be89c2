"""Families of other packages' environments, as those ship them, with constants that vary."""

from functools import cache

import gymnasium
import numpy as np

from mtrl import envs

# Those of gym-electric-motor's permanent magnet motor.
NOMINAL = {"l_d": 0.37e-3, "l_q": 1.2e-3, "r_s": 18e-3, "psi_p": 66e-3}


def rewired(env, wiring):
    return gymnasium.wrappers.TransformAction(env, wiring.__getitem__, env.action_space)


def pendulum_body(task, seed):
    """The mass, the length and the motor's sign of the built-in pendulum."""
    env = envs.pendulum(task, seed)
    return [env.m, env.l, env.sign]


def acrobot_body(task):
    """Both masses and the first link's length, and 1 if the motor is reversed."""
    return [*np.random.default_rng(task).uniform(0.7, 1.3, 3), 1 - task % 2]


def acrobot(task):
    env = gymnasium.make("Acrobot-v1")
    first, second, length, backwards = acrobot_body(task)
    constants = {"MASS_1": first, "MASS_2": second, "LENGTH_1": length, "COM_POS_1": length / 2}
    vars(env.unwrapped).update({f"LINK_{name}": value for name, value in constants.items()})
    return rewired(env, (2, 1, 0) if backwards else (0, 1, 2))


def lander(task):
    """The gravity and the wind vary, and every second lander has its side engines swapped."""
    gravity, wind = np.random.default_rng(task).uniform((-11.5, 0), (-7, 10))
    env = gymnasium.make(
        "LunarLander-v3", gravity=gravity, enable_wind=True, wind_power=wind, turbulence_power=0.5
    )
    return rewired(env, (0, 1, 2, 3) if task % 2 else (0, 3, 2, 1))


def mountain_car(task):
    """Its reward is sparse. The engine's force varies, and so does its direction."""
    env = gymnasium.make("MountainCar-v0")
    env.unwrapped.force *= np.random.default_rng(task).uniform(0.8, 1.3)
    return rewired(env, (0, 1, 2) if task % 2 else (2, 1, 0))


class Crossing(gymnasium.Wrapper):
    """MiniGrid's lava river in the layout of one seed, with only turning and walking."""

    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, layout):
        from minigrid.wrappers import ImgObsWrapper

        env = gymnasium.make("MiniGrid-LavaCrossingS9N1-v0")
        super().__init__(ImgObsWrapper(env))
        self.layout = layout

    def reset(self, **_):
        return super().reset(seed=self.layout)

    def picture(self):
        self.reset()
        return self.unwrapped.grid.encode().tobytes()


@cache
def _distinct_layouts():
    seeds = {Crossing(seed).picture(): seed for seed in reversed(range(300))}
    return sorted(seeds.values())


def lava(task):
    return Crossing(_distinct_layouts()[task])


def motor(task):
    """Current control, with each electrical constant within 30% of its nominal value."""
    import gym_electric_motor

    factors = np.random.default_rng(task).uniform(0.7, 1.3, len(NOMINAL))
    constants = dict(zip(NOMINAL, factors * [*NOMINAL.values()], strict=True))
    settings = {"motor": {"motor_parameter": constants}, "visualization": ()}
    return gym_electric_motor.make("Cont-CC-PMSM-v0", disable_env_checker=True, **settings)


class CurrentLoop:
    """Field-oriented PI control of `motor`, with its nominal constants. It ignores the task.

    Currents, fluxes and voltages are complex numbers d + iq in the rotor's frame.
    """

    # The env's units of current, of electrical speed and of voltage, and the time of its step.
    AMPERES, RADIANS_A_SECOND, VOLTS, SECONDS = 400, 3 * 418.879, 150, 1e-4
    BANDWIDTH, INTEGRAL_GAIN = 5000, 0.1

    def __init__(self, task):
        self.summed = 0j

    def __call__(self, observation):
        state, reference = observation
        current, speed = self.AMPERES * complex(*state[5:7]), self.RADIANS_A_SECOND * state[0]
        error = self.AMPERES * complex(*reference) - current
        induced = 1j * speed * (self.flux(current) + NOMINAL["psi_p"])
        voltage = (self.BANDWIDTH * self.flux(error + self.summed) + induced) / self.VOLTS
        if abs(voltage) < 1:  # The sum must not wind up while the converter is at its limit.
            self.summed += self.INTEGRAL_GAIN * error
        angle = np.pi * state[12] + 1.5 * self.SECONDS * speed
        return (voltage * np.exp(1j * (angle - 2 * np.pi / 3 * np.arange(3)))).real.clip(-1, 1)

    @staticmethod
    def flux(current):
        return complex(NOMINAL["l_d"] * current.real, NOMINAL["l_q"] * current.imag)


def dozen(task):
    """A slippery lake of twelve cells, whose goal is in one of three corners."""
    rows = [["SFFG", "FFFF", "FFFF"], ["SFFF", "FFFF", "FFFG"], ["SFFF", "FFFF", "GFFF"]][task % 3]
    return gymnasium.make("FrozenLake-v1", desc=rows, max_episode_steps=200)
