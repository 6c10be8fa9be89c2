# For live tasks with discrete actions. It counts visits, and seldom uses the features.
name: tabular
_target_: mtrl.models.TabularModel

# The standard deviations that a plan adds to each step, until a rehearsal has chosen.
optimism: 0.3

# One minus the extra discount of an exploring plan, until a rehearsal has chosen.
impatience: 0.01

# The optimism without sources, and on a task that turns out to be unlike them.
scratch_optimism: 1.5

# The impatience without sources, and on a task that turns out to be unlike them.
scratch_impatience: 0.01

# The further pairs of optimism and impatience that a rehearsal tries.
candidates: [[1.2, 0.01], [0.05, 0.01], [0.05, 0.1], [0.5, 0.1]]

# The share by which a rehearsal's score discounts a reward at the horizon.
trial_discount_loss: 0.3

# With n steps to go, optimism is scaled by log(1 + n) / log(1 + this).
optimism_steps: 100

# The fewest episodes that are assumed to be left where their number is unknown.
assumed_episodes: 5

# With more steps to go for each legal pair than this, a bonus has every pair tried once.
coverage_steps: 10.0

# The table entries that backward induction may back up for each step that is taken.
planning_budget: 400000

# A plan is kept until the relative growths of the visit counts add up to this.
replan_growth: 0.03

# Backward induction stops once the span of its increments is this share of the rewards'.
planning_tolerance: 0.0001

# Backward induction also stops on values that oscillate with a period that divides this.
planning_cycle: 12

# Increments oscillate if their sum over a cycle has at most this share of one's span.
cycle_tolerance: 0.02

# The final policy discounts by 1 − this / horizon, which breaks ties toward progress.
tie_discount_loss: 0.02

# The tables that are drawn from the posterior to estimate a policy's regret.
regret_draws: 32

# Drawn transitions have a Dirichlet concentration of at least 1 / this − 1.
max_epistemic_share: 0.95

# Residuals count as predictable from so many standard errors on, in a held-out test.
residual_z: 4.5

# They must also be predictable by this share of an outcome's standard deviation.
residual_share: 0.05

# A pair with fewer visits than this over all sources counts as unexplored.
min_source_visits: 3

# No policy is called good if any could reach an unexplored pair with a larger probability.
max_unexplored: 0.01

# The shares of its pairs at which a task may depart from the sources' prior.
exception_shares: [0.001, 0.01, 0.1, 0.5, 0.999]

# The prior probability of each of exception_shares.
exception_prior: [0.75, 0.22, 0.025, 0.003, 0.002]

# A task is out of distribution once its expected share of exceptions exceeds this.
ood_threshold: 0.25

# The degrees of freedom of the Student's t likelihood that tests a reward for an exception.
student_degrees: 4.0

# The Dirichlet concentration of an exception's transitions, before any pair is repeated.
exception_concentration: 0.2

# The largest estimate of that concentration.
max_exception_concentration: 2.0

# The cross-validation folds of sources on which the prior's variances are measured.
prior_folds: 4

# The iterations of MacKay's fixed point for the variance components.
variance_iterations: 12

# The ridge penalty on the loadings of factor k is k times this.
factor_ridge: 0.1

# The largest multiple of its fitted variance that held-out sources can give a factor.
max_factor_scale: 4.0

# A factor with less than this share of the variance between tasks is dropped.
min_factor_share: 0.002

# A kind of random effect with less than this share of all effects' variance is dropped.
min_effect_share: 0.001

# The least variance of a reward's noise and residual, as a share of the rewards' variance.
min_variance: 0.00001

# The least variance of a pair's residual reward, as a share of the factors' variance.
min_residual_share: 0.001

# The variance of the reward noise before any repeat, as a share of the rewards' variance.
initial_noise: 0.1

# The repeats for which the pooled reward noise counts in the estimate of a pair's own.
noise_pseudocount: 10.0

# The root of the ridge penalty in the regression of rewards on the cell that is entered.
entry_ridge: 0.3

# The prior deviation of a pair's weight in that regression, relative to a cell's.
entry_pair_scale: 0.3

# The smallest Dirichlet concentration α that is tried.
min_concentration: 0.03

# The largest Dirichlet concentration α that is tried.
max_concentration: 3000.0

# The points of the geometric grid of α.
num_concentrations: 16

# The smallest α whose held-out log evidence is within this of the best is chosen.
concentration_slack: 2.0

# A source's frequencies at a pair with n visits have the weight n / (n + this).
move_pseudocount: 2.0

# The precision of a held-out source's frequencies when its task vector is fitted.
move_precision: 10.0

# The variance of an outcome's indicator is taken as its probability plus this.
indicator_variance: 0.05

# The least share of an indicator's variance that the task vector leaves unexplained.
min_move_noise: 0.05

# The task vector lowers an outcome's probability to no less than this share of its mean.
min_outcome_share: 0.01

# The weight of the Good-Turing estimate in the probability of an unseen outcome.
novelty_weight: 0.5

# The count that unseen outcomes have at every pair.
novelty_pseudocount: 0.01

# The largest probability of an unseen outcome at a pair that a source tried.
max_novelty: 0.5

# The steps after which cells are first found; they are found anew as the steps double.
first_clustering: 64

# The discount on a novelty for each step that it takes to reach.
novelty_discount: 0.96

# The most steps that the search for a novelty looks ahead.
novelty_depth: 100

# The steps of its own for which a source counts what all sources showed at a pair.
pooled_pseudocount: 0.2

# The most cells into which k-means cuts a continuum.
max_tiles: 512

# A continuum gets so few cells that each pair has this many transitions on average.
rows_per_pair: 8

# A continuum of up to this many dimensions uses barycentric interpolation between cells.
interpolation_dims: 8

# Up to this many columns are standardised one by one; more go through a PCA.
narrow_columns: 16

# The components that this PCA keeps.
principal_components: 32

# Fewer tiles win while their log leave-one-out error is within this of the least.
tile_margin: 0.02

# Separated clusters win while their log leave-one-out error is within this of the least.
cluster_margin: 0.2

# What is added to a relative leave-one-out error before its logarithm is taken.
error_floor: 0.001

# The pseudocount that shrinks a pair's leave-one-out mean over all tasks.
pair_shrinkage: 0.1

# The pseudocounts that are tried for a task's own offset from that mean.
task_shrinkages: [0.1, 3.0, 1000000000.0]

# Clusters are states if at most this share of points is in the middle third between two.
max_stray_share: 0.02

# Observations recur if pooling the tasks leaves at most this share of their distinct ones.
max_distinct_share: 0.75

# The quantile of the points' distances from their centres that is a cell's spread.
radius_quantile: 0.95

# A point that is this many spreads from every cluster is a new state.
cluster_radius: 1.75

# A point that is this many spreads from every tile's centre gets a new tile.
tile_radius: 3.0

# A column may be a clock if it changes by the same amount in this share of steps.
clock_share: 0.8

# The relative difference within which two such changes are the same.
clock_tolerance: 0.01

# A column may be noise if a linear prediction leaves this share of its variance.
noise_share: 0.98

# The most weight of a descriptor's guess at a task, beside the sources' own spread.
max_descriptor_weight: 0.95
