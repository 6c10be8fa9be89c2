"""The linear model's priors and Q-functions, as formats 1 and 2 stored them."""

from typing import Any

from mtrl.core.values import QFunction
from mtrl.models.linear.codecs import CODECS
from mtrl.models.linear.config import LinearConfig


def prior_from_format_2(old: dict[str, Any]) -> Any:
    """It has no config."""
    return CODECS["Prior"].restore(old | {"config": format_2_config()})


def q_function_from_format_2(old: dict[str, Any]) -> QFunction:
    """Its `tremble` is dropped. That shaped V while the heads were fitted, and never Q."""
    return QFunction(old["features"], old["heads"], old["bounds"], old["caution"])


def format_2_config() -> LinearConfig:
    """The constants of the release that wrote format 2, which do not follow the defaults."""
    return LinearConfig(
        feature_probes=16,
        input_probes=8,
        source_ridge=0.01,
        raw_input_gain=0.01,
        max_shared_inputs=300,
        min_terminal_step=0.1,
        probe_noise_shrinkage=5.0,
        whitening_ridge=0.001,
        min_effective_probes=2.0,
        variance_iterations=12,
        noise_floor=1e-05,
        noise_pooling=3.0,
        variance_pooling=0.001,
        max_factors=128,
        similar_components=(
            (0.01, 1.0, 0.6),
            (0.1, 1.0, 0.28),
            (1.0, 1.0, 0.09),
            (10.0, 1.0, 0.01),
            (0.01, 0.01, 0.02),
        ),
        raw_input_components=(
            (0.003, 1.0, 0.2),
            (0.03, 1.0, 0.2),
            (0.3, 1.0, 0.2),
            (3.0, 1.0, 0.2),
            (0.3, 0.01, 0.2),
        ),
        signal_to_noise=(0.03, 0.3, 1.0, 3.0, 10.0, 30.0, 300.0, 10000.0),
        dissimilar_probability=0.001,
        noise_prior_rows=10.0,
        min_noise_level=0.1,
        common_noise=0.3,
        noise_iterations=6,
        beam_width=32,
        scratch_probes=8,
        scratch_effective_probes=3.0,
        scratch_noise_prior_rows=1.0,
        scratch_min_noise_level=0.0001,
        intercept_scale=3.0,
        min_spectral_gap=0.01,
        pool_ridge=0.001,
        min_pool_weight=0.001,
        projection_ridge=0.0001,
        borrowed_rows=40.0,
        posterior_draws=32,
        probe_ridge=0.01,
        min_termination=0.05,
        outcome_departure=0.5,
        dynamics_departure=3.0,
        raw_input_probability=0.99,
        first_round=5,
        largest_round=2000,
        directed_growth=1.25,
        min_query_noise=0.01,
        unvisited_weight=0.1,
        occupancy_discount=0.99,
    )
