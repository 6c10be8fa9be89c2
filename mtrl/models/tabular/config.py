"""The tabular model's hyperparameters. Importing this loads no torch."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from mtrl.core.config import ModelConfig

_Optimism = Annotated[float, Field(ge=0, le=1000)]
_Impatience = Annotated[float, Field(ge=0, le=0.99)]
_Share = Annotated[float, Field(gt=0, lt=1)]


class TabularConfig(ModelConfig):
    """How states are aggregated, sources explored, the prior learned, and a new task planned."""

    # Planning.
    optimism: _Optimism = 0.3
    """The standard deviations that a plan adds to each step, until a rehearsal has chosen."""
    impatience: _Impatience = 0.01
    """One minus the extra discount of an exploring plan, until a rehearsal has chosen."""
    scratch_optimism: _Optimism = 1.5
    """The optimism without sources, and on a task that turns out to be unlike them."""
    scratch_impatience: _Impatience = 0.01
    """The impatience without sources, and on a task that turns out to be unlike them."""
    candidates: tuple[tuple[_Optimism, _Impatience], ...] = (
        (1.2, 0.01),
        (0.05, 0.01),
        (0.05, 0.1),
        (0.5, 0.1),
    )
    """The further pairs of optimism and impatience that a rehearsal tries."""
    trial_discount_loss: float = Field(default=0.3, ge=0, lt=1)
    """The share by which a rehearsal's score discounts a reward at the horizon."""
    optimism_steps: int = Field(default=100, ge=1)
    """With n steps to go, optimism is scaled by log(1 + n) / log(1 + this)."""
    assumed_episodes: int = Field(default=5, ge=1)
    """The fewest episodes that are assumed to be left where their number is unknown."""
    coverage_steps: float = Field(default=10.0, gt=0)
    """With more steps to go for each legal pair than this, a bonus has every pair tried once."""
    planning_budget: int = Field(default=400_000, ge=1)
    """The table entries that backward induction may back up for each step that is taken."""
    replan_growth: float = Field(default=0.03, ge=0)
    """A plan is kept until the relative growths of the visit counts add up to this."""
    planning_tolerance: float = Field(default=1e-4, ge=0, lt=1)
    """Backward induction stops once the span of its increments is this share of the rewards'."""
    planning_cycle: int = Field(default=12, ge=2)
    """Backward induction also stops on values that oscillate with a period that divides this."""
    cycle_tolerance: float = Field(default=0.02, ge=0, lt=1)
    """Increments oscillate if their sum over a cycle has at most this share of one's span."""
    tie_discount_loss: float = Field(default=0.02, ge=0, lt=1)
    """The final policy discounts by 1 − this / horizon, which breaks ties toward progress."""
    regret_draws: int = Field(default=32, ge=2)
    """The tables that are drawn from the posterior to estimate a policy's regret."""
    max_epistemic_share: _Share = 0.95
    """Drawn transitions have a Dirichlet concentration of at least 1 / this − 1."""

    # The checks behind a verdict.
    residual_z: float = Field(default=4.5, gt=0)
    """Residuals count as predictable from so many standard errors on, in a held-out test."""
    residual_share: float = Field(default=0.05, ge=0)
    """They must also be predictable by this share of an outcome's standard deviation."""
    min_source_visits: int = Field(default=3, ge=1)
    """A pair with fewer visits than this over all sources counts as unexplored."""
    max_unexplored: float = Field(default=0.01, ge=0, le=1)
    """No policy is called good if any could reach an unexplored pair with a larger probability."""

    # The posterior.
    exception_shares: tuple[_Share, ...] = Field(
        default=(0.001, 0.01, 0.1, 0.5, 0.999), min_length=1
    )
    """The shares of its pairs at which a task may depart from the sources' prior."""
    exception_prior: tuple[Annotated[float, Field(gt=0, le=1)], ...] = (
        0.75,
        0.22,
        0.025,
        0.003,
        0.002,
    )
    """The prior probability of each of exception_shares."""
    ood_threshold: float = Field(default=0.25, gt=0, le=1)
    """A task is out of distribution once its expected share of exceptions exceeds this."""
    student_degrees: float = Field(default=4.0, gt=0)
    """The degrees of freedom of the Student's t likelihood that tests a reward for an exception."""
    exception_concentration: float = Field(default=0.2, gt=0)
    """The Dirichlet concentration of an exception's transitions, before any pair is repeated."""
    max_exception_concentration: float = Field(default=2.0, gt=0)
    """The largest estimate of that concentration."""

    # The prior over rewards.
    prior_folds: int = Field(default=4, ge=2)
    """The cross-validation folds of sources on which the prior's variances are measured."""
    variance_iterations: int = Field(default=12, ge=1)
    """The iterations of MacKay's fixed point for the variance components."""
    factor_ridge: float = Field(default=0.1, gt=0)
    """The ridge penalty on the loadings of factor k is k times this."""
    max_factor_scale: float = Field(default=4.0, ge=1)
    """The largest multiple of its fitted variance that held-out sources can give a factor."""
    min_factor_share: float = Field(default=2e-3, ge=0, lt=1)
    """A factor with less than this share of the variance between tasks is dropped."""
    min_effect_share: float = Field(default=1e-3, ge=0, lt=1)
    """A kind of random effect with less than this share of all effects' variance is dropped."""
    min_variance: _Share = 1e-5
    """The least variance of a reward's noise and residual, as a share of the rewards' variance."""
    min_residual_share: float = Field(default=1e-3, ge=0)
    """The least variance of a pair's residual reward, as a share of the factors' variance."""
    initial_noise: float = Field(default=0.1, gt=0)
    """The variance of the reward noise before any repeat, as a share of the rewards' variance."""
    noise_pseudocount: float = Field(default=10.0, gt=0)
    """The repeats for which the pooled reward noise counts in the estimate of a pair's own."""
    entry_ridge: float = Field(default=0.3, gt=0)
    """The root of the ridge penalty in the regression of rewards on the cell that is entered."""
    entry_pair_scale: float = Field(default=0.3, gt=0)
    """The prior deviation of a pair's weight in that regression, relative to a cell's."""

    # The prior over transitions.
    min_concentration: float = Field(default=0.03, gt=0)
    """The smallest Dirichlet concentration α that is tried."""
    max_concentration: float = Field(default=3000.0, gt=0)
    """The largest Dirichlet concentration α that is tried."""
    num_concentrations: int = Field(default=16, ge=1)
    """The points of the geometric grid of α."""
    concentration_slack: float = Field(default=2.0, ge=0)
    """The smallest α whose held-out log evidence is within this of the best is chosen."""
    move_pseudocount: float = Field(default=2.0, gt=0)
    """A source's frequencies at a pair with n visits have the weight n / (n + this)."""
    move_precision: float = Field(default=10.0, gt=0)
    """The precision of a held-out source's frequencies when its task vector is fitted."""
    indicator_variance: float = Field(default=0.05, gt=0)
    """The variance of an outcome's indicator is taken as its probability plus this."""
    min_move_noise: float = Field(default=0.05, gt=0, le=1)
    """The least share of an indicator's variance that the task vector leaves unexplained."""
    min_outcome_share: _Share = 0.01
    """The task vector lowers an outcome's probability to no less than this share of its mean."""
    novelty_weight: float = Field(default=0.5, ge=0)
    """The weight of the Good-Turing estimate in the probability of an unseen outcome."""
    novelty_pseudocount: float = Field(default=0.01, gt=0)
    """The count that unseen outcomes have at every pair."""
    max_novelty: _Share = 0.5
    """The largest probability of an unseen outcome at a pair that a source tried."""

    # Exploring the sources.
    first_clustering: int = Field(default=64, ge=1)
    """The steps after which cells are first found; they are found anew as the steps double."""
    novelty_discount: _Share = 0.96
    """The discount on a novelty for each step that it takes to reach."""
    novelty_depth: int = Field(default=100, ge=0)
    """The most steps that the search for a novelty looks ahead."""
    pooled_pseudocount: float = Field(default=0.2, gt=0)
    """The steps of its own for which a source counts what all sources showed at a pair."""

    # State aggregation.
    max_tiles: int = Field(default=512, ge=2, le=1024)
    """The most cells into which k-means cuts a continuum."""
    rows_per_pair: int = Field(default=8, ge=1)
    """A continuum gets so few cells that each pair has this many transitions on average."""
    interpolation_dims: int = Field(default=8, ge=0)
    """A continuum of up to this many dimensions uses barycentric interpolation between cells."""
    narrow_columns: int = Field(default=16, ge=1)
    """Up to this many columns are standardised one by one; more go through a PCA."""
    principal_components: int = Field(default=32, ge=1)
    """The components that this PCA keeps."""
    tile_margin: float = Field(default=0.02, ge=0)
    """Fewer tiles win while their log leave-one-out error is within this of the least."""
    cluster_margin: float = Field(default=0.2, ge=0)
    """Separated clusters win while their log leave-one-out error is within this of the least."""
    error_floor: float = Field(default=1e-3, gt=0)
    """What is added to a relative leave-one-out error before its logarithm is taken."""
    pair_shrinkage: float = Field(default=0.1, gt=0)
    """The pseudocount that shrinks a pair's leave-one-out mean over all tasks."""
    task_shrinkages: tuple[Annotated[float, Field(gt=0)], ...] = Field(
        default=(0.1, 3.0, 1e9), min_length=1
    )
    """The pseudocounts that are tried for a task's own offset from that mean."""
    max_stray_share: float = Field(default=0.02, ge=0, le=1)
    """Clusters are states if at most this share of points is in the middle third between two."""
    max_distinct_share: _Share = 0.75
    """Observations recur if pooling the tasks leaves at most this share of their distinct ones."""
    radius_quantile: _Share = 0.95
    """The quantile of the points' distances from their centres that is a cell's spread."""
    cluster_radius: float = Field(default=1.75, gt=0)
    """A point that is this many spreads from every cluster is a new state."""
    tile_radius: float = Field(default=3.0, gt=0)
    """A point that is this many spreads from every tile's centre gets a new tile."""
    clock_share: _Share = 0.8
    """A column may be a clock if it changes by the same amount in this share of steps."""
    clock_tolerance: float = Field(default=0.01, ge=0)
    """The relative difference within which two such changes are the same."""
    noise_share: _Share = 0.98
    """A column may be noise if a linear prediction leaves this share of its variance."""

    # Descriptors.
    max_descriptor_weight: float = Field(default=0.95, gt=0, lt=1)
    """The most weight of a descriptor's guess at a task, beside the sources' own spread."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if len(self.exception_prior) != len(self.exception_shares):
            raise ValueError(
                "model.exception_prior needs one probability for each of model.exception_shares."
            )
        if self.min_concentration > self.max_concentration:
            raise ValueError("model.min_concentration must be at most model.max_concentration.")
        return self
