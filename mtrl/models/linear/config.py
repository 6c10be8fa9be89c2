"""The linear model's hyperparameters."""

import math
from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat

from mtrl.core.config import ModelConfig

_Rows = tuple[tuple[PositiveFloat, PositiveFloat, PositiveFloat], ...]


def _check_probabilities(rows: _Rows) -> _Rows:
    if not math.isclose(sum(probability for _, _, probability in rows), 1, abs_tol=1e-6):
        raise ValueError("The last numbers of its rows are probabilities, and must sum to 1")
    return rows


# Mixture components, as rows of (residual variance, noise level, prior probability).
ComponentTable = Annotated[_Rows, AfterValidator(_check_probabilities)]


class LinearConfig(ModelConfig):
    """How the prior is learned, how a target updates it, and how the posterior is acted on."""

    # Learning the prior.
    feature_probes: int = Field(default=16, ge=1, le=1024)
    """How many random linear functions of φ stand for the next state."""
    input_probes: int = Field(default=8, ge=1, le=1024)
    """How many further ones are functions of the raw input as well."""
    source_ridge: float = Field(default=0.01, gt=0)
    """The ridge of least squares on the sources' transitions."""
    raw_input_gain: float = Field(default=0.01, ge=0)
    """The raw input joins φ if it lowers the mean log cross-validation loss by this much."""
    max_shared_inputs: int = Field(default=300, ge=1)
    """The most features of a state whose weights all actions share."""
    min_terminal_step: float = Field(default=0.1, ge=0)
    """An ending shows the dynamics only if the standardised φ moves by this squared distance."""
    probe_noise_shrinkage: float = Field(default=5.0, gt=0)
    """The pooled errors count as this many rows per probe in the probes' noise covariance."""
    whitening_ridge: float = Field(default=1e-3, gt=0)
    """The share of the probes' second moment that is added to that covariance."""
    min_effective_probes: float = Field(default=2.0, gt=0)
    """Likelihood tempering leaves a next state the weight of at least this many probes."""
    variance_iterations: int = Field(default=12, ge=1)
    """The steps of MacKay's fixed point for the variance components."""
    noise_floor: float = Field(default=1e-5, gt=0, le=1)
    """The least noise variance of an output whose variance is 1."""
    noise_pooling: float = Field(default=3.0, gt=0)
    """The rows by which each action's noise variance is shrunk toward that of all actions."""
    variance_pooling: float = Field(default=1e-3, gt=0)
    """The degrees of freedom by which each action's weight variance is shrunk likewise."""
    max_factors: int = Field(default=128, ge=1)
    """The most factors in which tasks' rewards, terminations or dynamics may each differ."""

    # The mixture over what the task vector leaves out.
    similar_components: ComponentTable = (
        (0.01, 1.0, 0.6),
        (0.1, 1.0, 0.28),
        (1.0, 1.0, 0.09),
        (10.0, 1.0, 0.01),
        (0.01, 0.01, 0.02),
    )
    """Rows of residual variance, noise (both over the sources') and probability, usual first."""
    raw_input_components: ComponentTable = (
        (0.003, 1.0, 0.2),
        (0.03, 1.0, 0.2),
        (0.3, 1.0, 0.2),
        (3.0, 1.0, 0.2),
        (0.3, 0.01, 0.2),
    )
    """The same for a residual in the raw input, whose variance is over the output's."""
    signal_to_noise: tuple[PositiveFloat, ...] = Field(
        default=(0.03, 0.3, 1.0, 3.0, 10.0, 30.0, 300.0, 1e4), min_length=1
    )
    """The signal-to-noise ratios of the mixture components that ignore the sources."""
    dissimilar_probability: float = Field(default=1e-3, gt=0, lt=0.5)
    """The prior probability of a raw-input residual, and also of ignoring the sources."""
    noise_prior_rows: float = Field(default=10.0, gt=0)
    """The sources' noise level counts as this many of the target's transitions."""
    min_noise_level: float = Field(default=0.1, gt=0, le=1)
    """A component's fitted noise level is at least this share of its prior mode."""
    common_noise: float = Field(default=0.3, gt=0, le=1)
    """The share of a pair's noise variance that is its action's mean, and not the local fit."""
    noise_iterations: int = Field(default=6, ge=1)
    """The fixed-point steps for each component's noise level."""
    beam_width: int = Field(default=32, ge=1, le=4096)
    """How many joint choices of mixture components the posterior averages over."""

    # The components that ignore the sources.
    scratch_probes: int = Field(default=8, ge=1, le=1024)
    """Without sources, how many random functions in each basis stand for the next state."""
    scratch_effective_probes: float = Field(default=3.0, gt=0)
    """Without sources, likelihood tempering gives a next state the weight of this many probes."""
    scratch_noise_prior_rows: float = Field(default=1.0, gt=0)
    """The prior noise level of a component that ignores the sources counts as this many rows."""
    scratch_min_noise_level: float = Field(default=1e-4, gt=0, le=1)
    """The `min_noise_level` of outputs whose scale no source gives."""
    intercept_scale: float = Field(default=3.0, gt=0)
    """The prior standard deviation of a mean outcome, over that of the residual around it."""
    min_spectral_gap: float = Field(default=0.01, ge=0)
    """The least variance-weighted log eigenvalue gap at which the input's PCA is a basis too."""

    # Planning.
    pool_ridge: float = Field(default=1e-3, gt=0)
    """The ridge of the Bellman backup on the reweighted source transitions."""
    min_pool_weight: float = Field(default=1e-3, gt=0, le=1)
    """The least importance weight of a source transition."""
    projection_ridge: float = Field(default=1e-4, gt=0)
    """The ridge by which rewards at typical pairs are projected on the features."""
    borrowed_rows: float = Field(default=40.0, ge=0)
    """Under pessimism, the most target rows that the sources count as for each fitted weight."""

    # Posterior draws, and warnings.
    posterior_draws: int = Field(default=32, ge=2, le=4096)
    """How many models are drawn for the regret and for directed queries."""
    probe_ridge: float = Field(default=1e-2, gt=0)
    """The ridge of V's regression on the probes, in a drawn model."""
    min_termination: float = Field(default=0.05, ge=0, le=1)
    """Drawn models differ in termination only if its probability somewhere exceeds this."""
    outcome_departure: float = Field(default=0.5, gt=0)
    """The residual variance, over the outcome's, from which a target is unlike the sources."""
    dynamics_departure: float = Field(default=3.0, gt=0)
    """The same for the next state, over a probe's noise variance."""
    raw_input_probability: float = Field(default=0.99, gt=0, lt=1)
    """The posterior probability of the raw input's components from which φ is called lacking."""

    # Descriptors.
    max_descriptor_weight: float = Field(default=0.95, gt=0, lt=1)
    """The most weight of a descriptor's guess at a task, beside the sources' own spread."""

    # Choosing queries.
    first_round: int = Field(default=5, ge=1)
    """The queries of the first round, and the fewest of any."""
    largest_round: int = Field(default=2000, ge=1)
    """The most queries of a round, which otherwise doubles the total."""
    directed_growth: float = Field(default=1.25, gt=1, le=3)
    """The factor by which a round of directed queries grows the total."""
    min_query_noise: float = Field(default=0.01, gt=0)
    """The share of an output's variance that a design adds to a query's noise."""
    unvisited_weight: float = Field(default=0.1, gt=0)
    """The design weight of a pair that no drawn policy visits, where the mean occupancy is 1."""
    occupancy_discount: float = Field(default=0.99, gt=0, le=1)
    """A further discount for drawn policies, which prefers the shorter of routes that pay alike."""
