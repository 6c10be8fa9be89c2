"""`Race` against a slow, literal reading of its rules, on made-up losses."""

import math
from statistics import mean, stdev

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mtrl.rehearsal.race import Race, Rules

# Losses are whole numbers, so that ties are exact. No lag of theirs falls on one of these limits.
ERRORS = st.sampled_from([0.0, 0.5371, 2.1113])
SLACKS = st.sampled_from([0.0, 0.3719, 1.6183])
RULES = st.builds(Rules, st.sampled_from([1, 2, 3, math.inf]), ERRORS, SLACKS, ERRORS, SLACKS)


@st.composite
def heats(draw):
    """For each heat, every entrant's losses in the same number of trials."""
    trials = draw(st.integers(1, 7))
    losses = st.lists(st.integers(0, 6), min_size=trials, max_size=trials)
    sizes = draw(st.lists(st.integers(1, 4), min_size=1, max_size=3))
    return [{f"{heat}.{n}": draw(losses) for n in range(size)} for heat, size in enumerate(sizes)]


def raced(rules, heats, most=math.inf):
    """The leader after each heat, and how many trials each candidate was made to pay for."""
    race = Race(rules, lambda race, name: np.array(race.outcomes[name], float))
    leaders, paid = [], {}

    def trials(name, losses):
        for paid[name], loss in enumerate(losses, 1):
            yield loss

    for heat in heats:
        counts = []
        entrants = {name: trials(name, losses) for name, losses in heat.items()}
        for count in race.heat(entrants, lambda counts=counts: len(counts) >= most):
            counts.append(count)
        assert counts == list(range(1, max(paid[name] for name in heat) + 1))
        leaders.append(race.leader)
    assert {name: len(outcomes) for name, outcomes in race.outcomes.items()} == paid
    return leaders, paid


def literal(rules, heats, most=math.inf):
    """The same, from the whole table of losses."""
    table = {name: losses for heat in heats for name, losses in heat.items()}
    paid = dict.fromkeys(table, 0)

    def front_runner(field):
        shared = min(paid[name] for name in field)
        totals = [sum(table[name][:shared]) for name in field]
        return field[totals.index(min(totals))]

    def lags(name, field, errors, slack):
        shared = min(paid[each] for each in field)
        lag = [table[name][n] - table[front_runner(field)][n] for n in range(shared)]
        if not errors:
            return mean(lag) > slack
        return shared > 1 and mean(lag) > slack + errors * stdev(lag) / math.sqrt(shared)

    leader, leaders = next(iter(table)), []
    for heat in heats:
        field = [leader, *(name for name in heat if name != leader)]
        for count in range(1, min(len(table[leader]), most) + 1):
            paid |= {name: count for name in field if name in heat}
            if count >= rules.min_trials:
                field = [
                    name
                    for name in field
                    if name not in heat
                    or not lags(name, field, rules.drop_errors, rules.resolution)
                ]
        if leader not in field or lags(leader, field, rules.yield_errors, rules.margin):
            leader = front_runner(field)
        leaders.append(leader)
    return leaders, paid


@settings(max_examples=200)
@given(RULES, heats(), st.sampled_from([math.inf, 2, 4]))
def test_a_race_has_the_leaders_and_pays_for_the_trials_that_its_rules_say(rules, heats, most):
    assert raced(rules, heats, most) == literal(rules, heats, most)


@given(heats())
def test_without_rules_the_first_of_the_least_total_loss_wins(heats):
    totals = {name: sum(losses) for heat in heats for name, losses in heat.items()}
    leaders, _ = raced(Rules(), heats)
    assert leaders[-1] == min(totals, key=totals.get)


@given(RULES, heats(), st.lists(st.integers(-100, 100), min_size=7, max_size=7))
def test_how_hard_a_trial_is_for_all_candidates_changes_nothing(rules, heats, offsets):
    harder = [
        {name: np.add(losses, offsets[: len(losses)]) for name, losses in heat.items()}
        for heat in heats
    ]
    assert raced(rules, harder) == raced(rules, heats)


def test_a_hopeless_entrant_drops_out_and_a_close_one_does_not_displace_the_leader():
    rules = Rules(min_trials=3, drop_errors=1.0, margin=0.5)
    heat = {"hopeless": [5, 6, 5, 6, 5], "close": [1, 1, 0, 1, 1]}
    leaders, paid = raced(rules, [{"first": [1] * 5}, heat, {"clear": [0] * 5}])
    assert leaders == ["first", "first", "clear"]
    assert paid == {"first": 5, "hopeless": 3, "close": 5, "clear": 5}
