"""Slow, literal calculations on tables, which share no code with the package."""

from collections import Counter

import numpy as np
import torch
from scipy import stats


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def arrays(tables):
    fields = (tables.probabilities, tables.next_states, tables.rewards, tables.terminated)
    return [field.numpy() for field in fields]


def q_values(env, task, policy=None):
    """Q `[H, S, A]` of `policy [H, S, A]`, or of the optimal policy."""
    levels, values = [], np.zeros(env.num_states)
    for level in range(env.spec.horizon, 0, -1):
        chances, entered, rewards, ended = arrays(env.tables(task, level))
        q = (chances * (rewards + env.spec.discount * ~ended * values[entered])).sum(2)
        values = q.max(1) if policy is None else (policy[level - 1] * q).sum(1)
        levels.append(q)
    return np.stack(levels[::-1])


def start_value(env, task, policy=None):
    q = q_values(env, task, policy)[0]
    values = q.max(1) if policy is None else (policy[0] * q).sum(1)
    return float(env.tables(task, 1).initial.numpy() @ values)


def greedy(q):
    return np.eye(q.shape[-1])[q.argmax(-1)]


def outcomes(tables, state, action):
    """The chance of each possible (next state, reward, terminated)."""
    chances = Counter()
    for chance, *outcome in zip(*(a[state, action].tolist() for a in arrays(tables)), strict=True):
        chances[tuple(outcome)] += chance
    return +chances


def assert_frequencies(samples, chances):
    """The samples could have come from `chances`: an exact binomial test of each outcome."""
    counts = Counter(samples)
    assert set(counts) <= set(chances)
    seen = np.array([counts[outcome] for outcome in chances])
    law = (counts.total(), np.minimum(list(chances.values()), 1))
    assert np.minimum(stats.binom.cdf(seen, *law), stats.binom.sf(seen - 1, *law)).min() > 1e-6
