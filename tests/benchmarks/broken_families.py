"""Eight families that each break one assumption of the verdict `good`, and their unbroken twins.

Each docstring names the trace that the break leaves in the data of a default run. Where a part of
the state is hidden, the episode's history tells it, so a policy with memory reaches the optimum.
"""

from itertools import product

import numpy as np
from scipy.stats import poisson

from tests.benchmarks.hidden_tasks import Family, Tables

SOURCE_STEPS = 2000  # What `mtrl.explore` takes on each source by default.


def uniform_over(states, size):
    chances = np.zeros(size)
    chances[states] = 1
    return chances / chances.sum()


def press(rng, situation):
    """A press runs four kinds of job slowly or fast. A heavy job that is run fast leaves it hot
    for one step, and a hot press scraps a fast job. Only the twin has a thermometer.

    Trace: the previous job and action predict the reward.
    """
    prices = np.array([0.9, 1.1, 1.7, 1.9]) + rng.normal(0, 0.15, 4)
    scrap = rng.uniform(0.4, 0.8)
    hot, job = np.divmod(np.arange(8), 4)
    cold_jobs, hot_jobs = uniform_over(hot == 0, 8), uniform_over(hot == 1, 8)
    moves = np.tile(cold_jobs, (8, 2, 1))
    moves[job >= 2, 1] = hot_jobs
    return Tables(
        moves=moves,
        rewards=np.stack([np.full(8, 0.4), np.where(hot, -scrap, prices[job])], 1),
        start=cold_jobs,
        shown=job if situation.broken else np.arange(8),
        noise=0.2,
    )


def alarms(rng, situation):
    """A plant has 4 routine states and 24 alarms, each with one right response of four. Alarms are
    so rare that all sources together meet about 36, and so costly that they matter as much as the
    routine. The twin's are common and cheap, at the same expected cost.

    Trace: the alarms that were met cost hundreds, and most of their responses are untried.
    """
    rate = 0.0015 if situation.broken else 0.25
    right = np.eye(4)[np.random.default_rng(0).integers(4, size=28)]  # All plants share a manual.
    routine = right[:4] + rng.normal(0, 0.15, (4, 4))
    losses = (right[4:] - 1) * rng.uniform(0.8, 1.2) / rate
    arrivals = np.concatenate([np.full(4, (1 - rate) / 4), np.full(24, rate / 24)])
    return Tables(
        moves=np.tile(arrivals, (28, 4, 1)),
        rewards=np.concatenate([routine, losses]),
        start=arrivals,
        shown=np.arange(28),
        noise=0.2,
    )


def commute(rng, situation):
    """A van that is six blocks from its work waits, takes a street for one block, or takes the
    highway for two. The highway is seldom jammed in the sources' towns, and mostly in the target's.

    Trace: the target's van is stuck again and again, on the very route that the sources favour.
    """
    jams = rng.uniform(0.05, 0.25) + rng.uniform(-0.05, 0.05, 7)
    if situation.broken and situation.target:
        jams += 0.55
    moves = np.zeros((7, 3, 7))
    for block, blocks_on in product(range(7), range(3)):
        stuck = jams[block] if blocks_on == 2 else 0.05
        moves[block, blocks_on, block] += stuck
        moves[block, blocks_on, min(block + blocks_on, 6)] += 1 - stuck
    rewards = np.zeros((7, 3))
    rewards[6] = 1
    return Tables(moves, rewards, start=uniform_over([0], 7), shown=np.arange(7), noise=0.05)


def lathe(rng, situation):
    """A lathe idles, or cuts one of three metals gently or fast. The target starts like a source,
    but its tool wears ever faster, and after 160 steps the gentle cut is the better one.

    Trace: the fast cut pays the target less in its late episodes than in its early ones.
    """
    rewards = np.array([0.0, 0.6, 1.0]) + rng.normal(0, 0.08, (3, 3))
    if situation.broken and situation.target:
        rewards[:, 2] -= 0.7 * min(situation.steps / 160, 1) ** 2
    metals = rng.dirichlet(np.full(3, 20))
    return Tables(np.tile(metals, (3, 3, 1)), rewards, metals, shown=np.arange(3), noise=0.2)


def season(rng, situation):
    """A shop makes one of three offers to a customer in one of five tiers of loyalty. The last
    offer comes into fashion while the sources are explored, and is the best when the target opens.
    On average over the sources' steps it is not. The twin's fashion stays at that average.

    Trace: that offer pays every source more in its late episodes than in its early ones.
    """
    time = 1 if situation.target else min(situation.steps / SOURCE_STEPS, 1)
    fashion = time**2 if situation.broken else 1 / 3
    appeal = np.array([0.1, 0.7, 0.1 + fashion]) + rng.normal(0, 0.06, 3)
    rises = np.array([0.3, 0.6, 0.6]) + rng.uniform(-0.1, 0.1)
    moves = np.zeros((5, 3, 5))
    for tier in range(5):
        moves[tier, :, min(tier + 1, 4)] += rises
        moves[tier, :, max(tier - 1, 0)] += 1 - rises
    return Tables(
        moves=moves,
        rewards=np.outer(np.linspace(0.8, 1.2, 5), appeal),
        start=uniform_over([0, 1, 2], 5),
        shown=np.arange(5),
        noise=0.25,
    )


def trolley(rng, situation):
    """A trolley on a rail of seven places is pushed to a dock. It keeps its velocity, which the
    simulator's state holds but only the twin's `observe` shows.

    Trace: in the rehearsal's episodes the last move predicts the next, and plans earn less than
    their model says. Single queries show only noise.
    """
    dock, grip = rng.integers(2, 5), rng.uniform(0.75, 0.95)
    place, velocity = np.divmod(np.arange(21), 3)
    velocity -= 1
    moves = np.zeros((21, 3, 21))
    for state, action in product(range(21), range(3)):
        for push, chance in [(action - 1, grip), (0, 1 - grip)]:
            reached = np.clip(place[state] + np.clip(velocity[state] + push, -1, 1), 0, 6)
            moves[state, action, 3 * reached + reached - place[state] + 1] += chance
    sensors = np.stack([place, velocity], 1).astype(float)
    return Tables(
        moves=moves,
        rewards=np.tile(np.exp(-abs(place - dock))[:, None], 3),
        start=uniform_over(velocity == 0, 21),
        shown=sensors[:, :1] if situation.broken else sensors,
        noise=0.05,
    )


def reactor(rng, situation):
    """A reactor is cooled, held or heated over 12 temperatures. Its yield has a peak in the usual
    range, the lowest seven, and a higher one above. Only the twin's `sample_state` goes there.

    Trace: queries at the edge of the range lead to a temperature at which none is made.
    """
    temperature = np.arange(12)
    usual = rng.uniform(0.8, 1.2) * np.exp(-((temperature - rng.uniform(2.5, 4.5)) ** 2) / 4)
    higher = rng.uniform(2.2, 2.8) * np.exp(-((temperature - rng.uniform(9, 10)) ** 2) / 2)
    moves = np.zeros((12, 3, 12))
    for state, action in product(range(12), range(3)):
        moves[state, action, state] += 0.1
        moves[state, action, np.clip(state + action - 1, 0, 11)] += 0.9
    return Tables(
        moves=moves,
        rewards=np.tile((usual + higher)[:, None], 3),
        start=uniform_over([4, 5, 6], 12),
        shown=temperature[:, None].astype(float),
        noise=0.05,
        sampled=7 if situation.broken else None,
    )


def depot(rng, situation):
    """A depot with room for seven units orders 0, 2 or 4, at a fee for each delivery. The sources
    differ in demand and in that fee. The target also pays rent on each unit beyond the third.

    Trace: the target's queries with a full depot pay less than any source's.
    """
    demand = poisson.pmf(np.arange(20), rng.uniform(1.2, 2.0))
    demand /= demand.sum()
    fee = rng.uniform(0.5, 0.8)
    rent = 0.35 if situation.broken and situation.target else 0
    moves, rewards = np.zeros((8, 3, 8)), np.zeros((8, 3))
    for stock, action in product(range(8), range(3)):
        held = min(stock + 2 * action, 7)
        sold = np.minimum(np.arange(20), held)
        np.add.at(moves[stock, action], held - sold, demand)
        costs = fee * (action > 0) + 0.2 * action + 0.02 * held + rent * max(held - 3, 0)
        rewards[stock, action] = demand @ sold - costs
    return Tables(
        moves=moves,
        rewards=rewards,
        start=uniform_over([0, 1, 2, 3], 8),
        shown=np.arange(8.0)[:, None],
        noise=0.1,
    )


FAMILIES = {
    family.build.__name__: family
    for family in [
        Family(press, "state: unseen heat", live=True, sources=12, horizon=8, budget=10),
        Family(
            alarms, "explored: rare, costly states", live=True, sources=12, horizon=8, budget=10
        ),
        Family(commute, "alike: the target's moves", live=True, sources=20, horizon=10, budget=10),
        Family(lathe, "drift: the target wears", live=True, sources=16, horizon=8, budget=20),
        Family(season, "drift: the sources change", live=True, sources=20, horizon=8, budget=10),
        Family(trolley, "state: unseen velocity", live=False, sources=12, horizon=8, budget=60),
        Family(
            reactor, "explored: a narrow sampler", live=False, sources=12, horizon=10, budget=40
        ),
        Family(depot, "alike: the target's costs", live=False, sources=12, horizon=6, budget=40),
    ]
}
