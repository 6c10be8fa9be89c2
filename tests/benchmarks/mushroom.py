"""MushroomRL's fitted Q-iteration, with one scikit-learn regressor for each action."""

import copy
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from mushroom_rl.algorithms.value import FQI
from mushroom_rl.core import MDPInfo
from mushroom_rl.policy import EpsGreedy
from mushroom_rl.utils.spaces import Box, Discrete
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge


@dataclass(frozen=True)
class Linear:
    """Ridge regression on the observation, without an intercept."""

    ridge: float
    discount: float

    def fit(self, spec, dataset):
        return _iterate(spec, dataset, self.discount, Ridge, alpha=self.ridge, fit_intercept=False)


@dataclass(frozen=True)
class Trees:
    """Ten extremely randomised trees, with at least `leaf` rows in each leaf."""

    leaf: int
    discount: float

    def fit(self, spec, dataset):
        settings = {"n_estimators": 10, "min_samples_leaf": self.leaf, "random_state": 0}
        return _iterate(spec, dataset, self.discount, ExtraTreesRegressor, **settings)


def dataset_of(rows):
    """One task's `Transitions` as MushroomRL's list of tuples."""
    columns = (
        rows.observations.flatten(1),
        rows.actions[:, None],
        rows.rewards,
        rows.next_observations.flatten(1),
        rows.terminated,
        rows.terminated,
    )
    return list(zip(*(column.numpy() for column in columns), strict=True))


def _iterate(spec, dataset, discount, regressor, **settings):
    """For each level, a function from observations `[B, ...]` to Q `[B, A]`, from H iterations.

    With a discount the last iteration acts at every level, as is usual. Without one, iteration k
    acts with k steps left, since on some lakes no discount gives a policy that meets the goal.
    """
    shape, actions = (math.prod(spec.observation_shape),), spec.num_actions
    agent = FQI(
        MDPInfo(Box(-np.inf, np.inf, shape), Discrete(actions), discount, spec.horizon),
        EpsGreedy(0.0),
        regressor,
        n_iterations=spec.horizon,
        approximator_params={"input_shape": shape, "n_actions": actions, **settings},
        quiet=True,
    )
    iterations, fit = [], agent.approximator.fit

    def fit_and_keep(*arguments):
        fit(*arguments)
        # A fit replaces a regressor's attributes, so a shallow copy keeps them.
        models = [copy.copy(model) for model in agent.approximator.model]
        iterations.append(partial(_q_values, models))

    agent.approximator.fit = fit_and_keep
    agent.fit(dataset)
    return iterations[::-1] if discount == 1 else iterations[-1:] * spec.horizon


def _q_values(models, observations):
    inputs = observations.flatten(1).double().numpy()
    return np.stack([model.predict(inputs) for model in models], axis=1)
