"""Learns the prior over a task's table from the sources' tally. See `prior` for its form."""

from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr
from scipy.special import gammaln

from mtrl.models.tabular.components import Array, HeldOut, variance_components
from mtrl.models.tabular.factors import SourceTable, factors_of, scaled
from mtrl.models.tabular.prior import (
    LEAST_VARIANCE,
    RARE,
    MovePrior,
    RewardPrior,
    TablePrior,
    beyond_rounding,
    effect_keys,
    tilted,
)
from mtrl.models.tabular.visits import VisitCounts

_CONCENTRATIONS = np.geomspace(0.03, 3000, 16)


@lru_cache(maxsize=2)
def learn_table_prior(tally: VisitCounts) -> TablePrior:
    sources = SourceTable(tally)
    return TablePrior(len(tally.cells), _reward_prior(sources), _move_prior(sources))


def _reward_prior(sources: SourceTable) -> RewardPrior:
    tasks, pairs, visits = sources.tasks, sources.pairs, sources.visits
    tried = visits > 0
    values = sources.by_pair(sources.counts * sources.rewards) / np.maximum(visits, 1)
    centre = float(values[tried].mean())
    spread = beyond_rounding(float(values[tried].var()), centre) or centre**2 or 1.0
    least, entering = LEAST_VARIANCE * spread, _entering(sources, centre)
    rewards = sources.rewards - entering[sources.entered]
    values = sources.by_pair(sources.counts * rewards) / np.maximum(visits, 1)
    rest = float(values[tried].mean())
    # Each pair's noise leans on that of all, and the noise within an outcome on that of its pair.
    between = sources.counts * (rewards - values[tasks, pairs]) ** 2
    squares, repeats = sources.by_pair(sources.squares + between).sum(0), (visits - tried).sum(0)
    common = (squares.sum() + 0.1 * spread) / (repeats.sum() + 1)
    noise = np.maximum((squares + 10 * common) / (repeats + 10), least)
    within = (sources.squares.sum() + common) / ((sources.counts - 1).clip(0).sum() + 1)
    weights = visits / (visits + noise / spread)
    order = np.lexsort((sources.shown.sum(0), sources.outcome_pairs))
    usual = np.zeros(len(noise), int)
    usual[sources.outcome_pairs[order]] = sources.outcome_cells[order]
    keys = effect_keys(pairs, sources.entered, usual, sources.num_actions)

    def fit(chosen: Array) -> tuple[Array, Array]:
        mean = _mean(values[chosen], weights[chosen], rest)
        columns = np.arange(len(mean))
        return mean, factors_of(values[chosen] - mean, weights[chosen], columns, spread**0.5)

    held_out, groups = [], np.vstack([keys, pairs])
    for held in sources.folds:
        mean, loadings = fit(~held)
        for rows in (np.flatnonzero(tasks == task) for task in np.flatnonzero(held)):
            left, variances = rewards[rows] - mean[pairs[rows]], within / sources.counts[rows]
            parts = (loadings[pairs[rows]], groups[:, rows], keys[:3, rows])
            held_out.append(HeldOut(left, variances, *parts))
    shares, effects = variance_components(held_out, len(groups))
    plain, loadings = fit(np.ones(len(values), bool))
    mean, error = _shrunk(plain, values, weights, rest, spread)
    # The factors are around the plain mean, so a task may also lie toward that.
    loadings = np.column_stack([scaled(loadings, shares, effects.sum() + least), plain - mean])
    least += 1e-3 * float((loadings**2).sum(1).mean())
    # One source shows nothing of how tasks differ, so a new one may differ in anything.
    own = np.maximum(effects[-1], error) + least if held_out else np.full_like(mean, spread)
    effects = np.where(effects > 1e-3 * effects.sum(), effects, 0.0)[:-1]
    return RewardPrior(mean, entering, loadings, usual, effects, own, noise, centre, spread)


def _entering(sources: SourceTable, centre: float) -> Array:
    """What entering each cell pays beyond the pair's reward, `[S]`, as far as other tasks agree."""
    size, rows, left = sources.num_cells, np.arange(len(sources.pairs)), sources.rewards - centre
    columns = np.append(sources.entered, size + sources.pairs)
    # A pair's weight is shrunk more, so that a cell gets what either could explain.
    inputs = sparse.csr_array((np.repeat([1.0, 0.3], len(rows)), (np.tile(rows, 2), columns)))

    def fit(chosen: Array) -> Array:
        return lsqr(inputs[chosen], left[chosen], damp=0.3, iter_lim=100)[0][:size]  # type: ignore[no-any-return]

    if not sources.folds or not beyond_rounding(float(left.var()), centre):
        return fit(rows)
    foretold = np.zeros_like(left)
    for held in (fold[sources.tasks] for fold in sources.folds):
        foretold[held] = fit(rows[~held])[sources.entered[held]]
    agreement = foretold @ left / max(foretold @ foretold, 1e-300)
    return fit(rows) * np.clip(agreement, 0, 1)  # type: ignore[no-any-return]


def _mean(values: Array, weights: Array, centre: float) -> Array:
    """Each pair's over the tasks, or the `centre` where none tried it."""
    totals = weights.sum(0)
    return np.where(totals > 0, (weights * values).sum(0) / np.maximum(totals, 1e-300), centre)


def _shrunk(
    mean: Array, values: Array, weights: Array, centre: float, spread: float
) -> tuple[Array, Array]:
    """The `mean` of `values`, shrunk as far as chance explains its pattern, and its variance."""
    totals = weights.sum(0)
    freedom = totals - (weights**2).sum(0) / np.maximum(totals, 1e-300)
    scatter = ((weights * (values - mean) ** 2).sum() + spread * 1e-3) / (freedom.sum() + 1e-3)
    errors = scatter / np.maximum(totals, 1e-6)
    pattern = max(np.average((mean - centre) ** 2 - errors, weights=totals + 1e-300), 0.0)
    kept = pattern / (pattern + errors + 1e-300)
    return centre + kept * (mean - centre), kept * errors


def _move_prior(sources: SourceTable) -> MovePrior:
    pairs, shown, visits = sources.outcome_pairs, sources.shown, sources.visits
    tries = visits[:, pairs]
    frequencies, weights = shown / np.maximum(tries, 1), visits / (visits + 2)

    def fit(chosen: Array) -> tuple[Array, Array]:
        own = weights[chosen][:, pairs]
        base = (own * frequencies[chosen]).sum(0) / np.maximum(own.sum(0), 1e-300)
        scale = np.sqrt(base + RARE)
        loadings = factors_of((frequencies[chosen] - base) / scale, weights[chosen], pairs)
        return base, loadings * scale[:, None]

    held_out, fits, origins = [], [], pairs // sources.num_actions
    for held in sources.folds:
        base, loadings = fit(~held)
        fits.append((held, base, loadings))
        possible = np.bincount(pairs, base * (1 - base))[pairs] > 0
        for task in np.flatnonzero(held):
            rows = np.flatnonzero(tries[task] * possible)
            scale = np.sqrt(weights[task, pairs[rows]] / (base[rows] + RARE))
            left = (frequencies[task, rows] - base[rows]) * scale
            # Each outcome's own effect takes up the noise too.
            parts = (loadings[rows] * scale[:, None], rows[None], origins[None, rows])
            held_out.append(HeldOut(left, 0 * left, *parts))
    shares, (rest,) = variance_components(held_out, 1)
    rest *= RARE + (visits.sum(0) > 0).sum() / len(pairs)
    evidence, errors = np.zeros_like(_CONCENTRATIONS), np.full(2, 1e-9)
    for held, base, loadings in fits:
        for task in np.flatnonzero(held)[:8]:
            found = _held_out(sources, task, base, scaled(loadings, shares, rest))
            evidence, errors = evidence + found[0], errors + found[1]
    # Where the data cannot tell, the smaller concentration is the safer one.
    alpha = _CONCENTRATIONS[np.argmax(evidence >= evidence.max() - 2)] if fits else 1.0
    base, loadings = fit(np.ones(len(visits), bool))
    rows = visits.sum(0)
    # An outcome that was seen once stands for those that were not seen (Good and Turing).
    once = np.bincount(pairs, shown.sum(0) * (shown.sum(0) <= 1) * (not sources.smooth), len(rows))
    concentration = np.where(rows > 0, 1 / (1 / alpha + 1 / np.maximum(rows, 1)), 0.0)
    rate = once[rows > 1].sum() / max((rows > 1).sum(), 1)
    novelty = np.minimum((0.5 * (once * (rows > 1) + rate) + 1e-2) / (rows + 1), 0.5)
    ends, noise = sources.outcome_ends, float(np.clip(errors[0] / errors[1], 0.05, 1))
    loadings = scaled(loadings, shares, rest)
    return MovePrior(
        pairs, sources.outcome_cells, ends, base, loadings, concentration, novelty, noise
    )


def _held_out(sources: SourceTable, task: int, base: Array, loadings: Array) -> tuple[Array, Array]:
    """One task's evidence for each α, and its indicators' squared errors with z′ and without."""
    pairs, shown, visits = sources.outcome_pairs, sources.shown[task], sources.visits[task]
    tries = visits[pairs] * (np.bincount(pairs, base)[pairs] > 0)
    frequencies, precisions = shown / np.maximum(tries, 1), tries / (tries + 2) / (base + RARE)
    weighted = loadings.T * precisions * 10
    factors = np.linalg.solve(
        weighted @ loadings + np.eye(len(weighted)), weighted @ (frequencies - base)
    )
    fitted = tilted(pairs, base, loadings @ factors)
    # Shares of a step vary far less than marks of 0 or 1 with the same mean.
    scatter = frequencies * (1 - frequencies) * (not sources.smooth)
    errors = [precisions @ ((frequencies - fitted) ** 2 + scatter)]
    errors.append(precisions @ (frequencies * (1 - 2 * base) + base**2))
    alphas, seen = _CONCENTRATIONS[:, None], (shown > 0) & (tries > 0)
    masses = alphas * np.maximum(fitted[seen], 1e-3)
    evidence = (gammaln(masses + shown[seen]) - gammaln(masses)).sum(1)
    totals = visits[np.unique(pairs[seen])]
    return evidence - (gammaln(alphas + totals) - gammaln(alphas)).sum(1), np.array(errors)
