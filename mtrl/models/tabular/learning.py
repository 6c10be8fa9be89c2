"""Learns the prior over a task's table from the sources' visit counts. See `prior` for its form."""

from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr
from scipy.special import gammaln

from mtrl.models.tabular.components import Array, HeldOut, variance_components
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.factors import SourceTable, fit_factors, rescale_factors
from mtrl.models.tabular.payout import Payout
from mtrl.models.tabular.prior import (
    MovePrior,
    RewardPrior,
    TablePrior,
    beyond_rounding,
    effect_keys,
    shift_probabilities,
)
from mtrl.models.tabular.visits import VisitCounts

# The evidence for α is that of at most so many tasks of each fold.
_EVIDENCE_TASKS = 8

# The tasks `[T]` that a fold holds out, and the base `[O]` and the loadings `[O, r]` of the rest.
_MoveFit = tuple[Array, Array, Array]


@lru_cache(maxsize=2)
def learn_table_prior(visits: VisitCounts, config: TabularConfig) -> TablePrior:
    sources = SourceTable(visits, config.prior_folds)
    return TablePrior(
        config=config,
        cells=visits.cells,
        rewards=_fit_rewards(sources, config),
        moves=_fit_moves(sources, config),
        masks=visits.seen_masks(),
        payout=Payout.of(visits),
    )


def _fit_rewards(sources: SourceTable, config: TabularConfig) -> RewardPrior:
    pairs = sources.pairs
    tried = sources.visits > 0
    values = sources.mean_by_pair(sources.rewards)
    centre = float(values[tried].mean())
    spread = beyond_rounding(float(values[tried].var()), centre) or centre**2 or 1.0
    entering = _fit_entry_rewards(sources, centre, config)
    rewards = sources.rewards - entering[sources.entered]
    values = sources.mean_by_pair(rewards)
    rest = float(values[tried].mean())
    noise, within = _fit_noise(sources, rewards - values[sources.tasks, pairs], spread, config)
    weights = sources.visits / (sources.visits + noise / spread)
    order = np.lexsort((sources.shown.sum(0), sources.outcome_pairs))
    usual = np.zeros(len(noise), int)
    usual[sources.outcome_pairs[order]] = sources.outcome_cells[order]
    groups = np.vstack([effect_keys(pairs, sources.entered, usual, sources.num_actions), pairs])

    def fit(chosen: Array) -> tuple[Array, Array]:
        mean = _weighted_mean(values[chosen], weights[chosen], rest)
        offsets = values[chosen] - mean
        columns = np.arange(len(mean))
        return mean, fit_factors(offsets, weights[chosen], columns, config, spread**0.5)

    held_out = []
    for held in sources.folds:
        mean, loadings = fit(~held)
        for rows in (np.flatnonzero(sources.tasks == task) for task in np.flatnonzero(held)):
            part = HeldOut(
                residuals=rewards[rows] - mean[pairs[rows]],
                noise=within / sources.counts[rows],
                loadings=loadings[pairs[rows]],
                groups=groups[:, rows],
                cells=groups[:3, rows],
            )
            held_out.append(part)
    shares, effects = variance_components(held_out, len(groups), config.variance_iterations)
    plain, loadings = fit(np.ones(len(values), bool))
    mean, error = _shrink(plain, values, weights, rest, spread)
    least = config.min_variance * spread
    loadings = rescale_factors(loadings, shares, effects.sum() + least, config)
    # The factors are around the plain mean, so a task may also lie toward that.
    loadings = np.column_stack([loadings, plain - mean])
    least += config.min_residual_share * float((loadings**2).sum(1).mean())
    # One source shows nothing of how tasks differ, so a new one may differ in anything.
    residual = np.maximum(effects[-1], error) + least if held_out else np.full_like(mean, spread)
    return RewardPrior(
        mean=mean,
        entering=entering,
        loadings=loadings,
        usual=usual,
        effects=np.where(effects > config.min_effect_share * effects.sum(), effects, 0.0)[:-1],
        residual=residual,
        noise=noise,
        centre=centre,
        spread=spread,
    )


def _fit_noise(
    sources: SourceTable, deviations: Array, spread: float, config: TabularConfig
) -> tuple[Array, float]:
    """The variance `[N]` of each pair's rewards, and that within an outcome, both shrunk to all's.

    `deviations [M]` are those of the outcomes' mean rewards from their pairs'.
    """
    squares = sources.by_pair(sources.squares + sources.counts * deviations**2).sum(0)
    repeats = (sources.visits - (sources.visits > 0)).sum(0)
    pooled = (squares.sum() + config.initial_noise * spread) / (repeats.sum() + 1)
    noise = (squares + config.noise_pseudocount * pooled) / (repeats + config.noise_pseudocount)
    within = (sources.squares.sum() + pooled) / ((sources.counts - 1).clip(0).sum() + 1)
    return np.maximum(noise, config.min_variance * spread), within


def _fit_entry_rewards(sources: SourceTable, centre: float, config: TabularConfig) -> Array:
    """What entering each cell pays beyond the pair's reward, `[S]`, as far as other tasks agree."""
    rows = np.arange(len(sources.pairs))
    targets = sources.rewards - centre
    columns = np.append(sources.entered, sources.num_cells + sources.pairs)
    # A pair's weight is shrunk more, so that a cell gets what either could explain.
    entries = np.repeat([1.0, config.entry_pair_scale], len(rows))
    inputs = sparse.csr_array((entries, (np.tile(rows, 2), columns)))

    def fit(chosen: Array) -> Array:
        weights: Array = lsqr(inputs[chosen], targets[chosen], config.entry_ridge, iter_lim=100)[0]
        return weights[: sources.num_cells]

    if not sources.folds or not beyond_rounding(float(targets.var()), centre):
        return fit(rows)
    predicted = np.zeros_like(targets)
    for held in (fold[sources.tasks] for fold in sources.folds):
        predicted[held] = fit(rows[~held])[sources.entered[held]]
    slope = predicted @ targets / max(predicted @ predicted, 1e-300)
    entering: Array = fit(rows) * np.clip(slope, 0, 1)
    return entering


def _weighted_mean(values: Array, weights: Array, centre: float) -> Array:
    """Each pair's over the tasks, or the `centre` where none tried it."""
    totals = weights.sum(0)
    return np.where(totals > 0, (weights * values).sum(0) / np.maximum(totals, 1e-300), centre)


def _shrink(
    mean: Array, values: Array, weights: Array, centre: float, spread: float
) -> tuple[Array, Array]:
    """The empirical Bayes estimate `[N]` from the `mean` of `values [T, N]`, and its variance."""
    totals = weights.sum(0)
    freedom = totals - (weights**2).sum(0) / np.maximum(totals, 1e-300)
    scatter = ((weights * (values - mean) ** 2).sum() + spread * 1e-3) / (freedom.sum() + 1e-3)
    errors = scatter / np.maximum(totals, 1e-6)
    signal = max(np.average((mean - centre) ** 2 - errors, weights=totals + 1e-300), 0.0)
    kept = signal / (signal + errors + 1e-300)
    return centre + kept * (mean - centre), kept * errors


def _fit_moves(sources: SourceTable, config: TabularConfig) -> MovePrior:
    pairs = sources.outcome_pairs
    tries = sources.visits[:, pairs]
    frequencies = sources.shown / np.maximum(tries, 1)
    weights = sources.visits / (sources.visits + config.move_pseudocount)

    def fit(chosen: Array) -> tuple[Array, Array]:
        by_outcome = weights[chosen][:, pairs]
        base = (by_outcome * frequencies[chosen]).sum(0) / np.maximum(by_outcome.sum(0), 1e-300)
        scale = np.sqrt(base + config.indicator_variance)
        offsets = (frequencies[chosen] - base) / scale
        return base, fit_factors(offsets, weights[chosen], pairs, config) * scale[:, None]

    fits = [(held, *fit(~held)) for held in sources.folds]
    held_out = []
    for held, base, loadings in fits:
        random = np.bincount(pairs, base * (1 - base))[pairs] > 0
        for task in np.flatnonzero(held):
            rows = np.flatnonzero(tries[task] * random)
            scale = np.sqrt(weights[task, pairs[rows]] / (base[rows] + config.indicator_variance))
            part = HeldOut(
                residuals=(frequencies[task, rows] - base[rows]) * scale,
                noise=np.zeros(len(rows)),  # Each outcome's effect takes up the noise too.
                loadings=loadings[rows] * scale[:, None],
                groups=rows[None],
                cells=pairs[None, rows] // sources.num_actions,
            )
            held_out.append(part)
    shares, (rest,) = variance_components(held_out, 1, config.variance_iterations)
    visits = sources.visits.sum(0)
    rest *= config.indicator_variance + (visits > 0).sum() / len(pairs)
    fits = [(held, base, rescale_factors(each, shares, rest, config)) for held, base, each in fits]
    alpha, noise = _fit_concentration(sources, fits, config)
    base, loadings = fit(np.ones(len(weights), bool))
    return MovePrior(
        pairs=pairs,
        entered=sources.outcome_cells,
        terminated=sources.outcome_ends,
        base=base,
        loadings=rescale_factors(loadings, shares, rest, config),
        concentration=np.where(visits > 0, 1 / (1 / alpha + 1 / np.maximum(visits, 1)), 0.0),
        novelty=_good_turing(sources, config),
        noise=noise,
    )


def _good_turing(sources: SourceTable, config: TabularConfig) -> Array:
    """The probability `[N]` of an unseen outcome, from the outcomes that were seen once."""
    visits = sources.visits.sum(0)
    counts = sources.shown.sum(0)
    # The small shares of an interpolated step are no rare outcomes.
    singles = np.zeros_like(counts) if sources.smooth else np.where(counts <= 1, counts, 0.0)
    once = np.bincount(sources.outcome_pairs, singles, len(visits))
    repeated = visits > 1
    rate = once[repeated].sum() / max(repeated.sum(), 1)
    unseen = config.novelty_weight * (once * repeated + rate) + config.novelty_pseudocount
    novelty: Array = np.minimum(unseen / (visits + 1), config.max_novelty)
    return novelty


def _fit_concentration(
    sources: SourceTable, fits: list[_MoveFit], config: TabularConfig
) -> tuple[float, float]:
    """α, and the share of an indicator's variance that z′ leaves, both from held-out tasks."""
    alphas = np.geomspace(
        config.min_concentration, config.max_concentration, config.num_concentrations
    )
    evidence = np.zeros_like(alphas)
    errors = np.full(2, 1e-9)
    for held, base, loadings in fits:
        for task in np.flatnonzero(held)[:_EVIDENCE_TASKS]:
            task_evidence, task_errors = _score_task(sources, task, base, loadings, alphas, config)
            evidence += task_evidence
            errors += task_errors
    # Where the data cannot tell, the smaller concentration is the safer one.
    plausible = evidence >= evidence.max() - config.concentration_slack
    alpha = alphas[plausible.argmax()] if fits else 1.0
    return alpha, float(np.clip(errors[0] / errors[1], config.min_move_noise, 1))


def _score_task(
    sources: SourceTable,
    task: int,
    base: Array,
    loadings: Array,
    alphas: Array,
    config: TabularConfig,
) -> tuple[Array, Array]:
    """A task's log evidence for each α, and its indicators' squared errors with z′ and without."""
    pairs = sources.outcome_pairs
    shown = sources.shown[task]
    visits = sources.visits[task]
    tries = visits[pairs] * (np.bincount(pairs, base)[pairs] > 0)
    frequencies = shown / np.maximum(tries, 1)
    precisions = tries / (tries + config.move_pseudocount) / (base + config.indicator_variance)
    weighted = loadings.T * precisions * config.move_precision
    factors = np.linalg.solve(
        weighted @ loadings + np.eye(len(weighted)), weighted @ (frequencies - base)
    )
    predicted = shift_probabilities(pairs, base, loadings @ factors, config)
    # Shares of a step vary far less than marks of 0 or 1 with the same mean.
    scatter = 0.0 if sources.smooth else frequencies * (1 - frequencies)
    with_factors = precisions @ ((frequencies - predicted) ** 2 + scatter)
    without = precisions @ (frequencies * (1 - 2 * base) + base**2)
    seen = (shown > 0) & (tries > 0)
    alphas = alphas[:, None]
    masses = alphas * np.maximum(predicted[seen], 1e-3)
    evidence = (gammaln(masses + shown[seen]) - gammaln(masses)).sum(1)
    evidence -= (gammaln(alphas + visits[np.unique(pairs[seen])]) - gammaln(alphas)).sum(1)
    return evidence, np.array([with_factors, without])
