# For a simulator that can be set to any state, and for logs, with discrete actions.
name: linear
_target_: mtrl.models.LinearModel

# How many random linear functions of φ stand for the next state.
feature_probes: 16

# How many further ones are functions of the raw input as well.
input_probes: 8

# The ridge of least squares on the sources' transitions.
source_ridge: 0.01

# The raw input joins φ if it lowers the mean log cross-validation loss by this much.
raw_input_gain: 0.01

# The most features of a state whose weights all actions share.
max_shared_inputs: 300

# An ending shows the dynamics only if the standardised φ moves by this squared distance.
min_terminal_step: 0.1

# The pooled errors count as this many rows per probe in the probes' noise covariance.
probe_noise_shrinkage: 5.0

# The share of the probes' second moment that is added to that covariance.
whitening_ridge: 0.001

# Likelihood tempering leaves a next state the weight of at least this many probes.
min_effective_probes: 2.0

# The steps of MacKay's fixed point for the variance components.
variance_iterations: 12

# The least noise variance of an output whose variance is 1.
noise_floor: 0.00001

# The rows by which each action's noise variance is shrunk toward that of all actions.
noise_pooling: 3.0

# The degrees of freedom by which each action's weight variance is shrunk likewise.
variance_pooling: 0.001

# The most factors in which tasks' rewards, terminations or dynamics may each differ.
max_factors: 128

# Rows of residual variance, noise (both over the sources') and probability, usual first.
similar_components: [[0.01, 1.0, 0.6], [0.1, 1.0, 0.28], [1.0, 1.0, 0.09], [10.0, 1.0, 0.01], [0.01, 0.01, 0.02]]

# The same for a residual in the raw input, whose variance is over the output's.
raw_input_components: [[0.003, 1.0, 0.2], [0.03, 1.0, 0.2], [0.3, 1.0, 0.2], [3.0, 1.0, 0.2], [0.3, 0.01, 0.2]]

# The signal-to-noise ratios of the mixture components that ignore the sources.
signal_to_noise: [0.03, 0.3, 1.0, 3.0, 10.0, 30.0, 300.0, 10000.0]

# The prior probability of a raw-input residual, and also of ignoring the sources.
dissimilar_probability: 0.001

# The sources' noise level counts as this many of the target's transitions.
noise_prior_rows: 10.0

# A component's fitted noise level is at least this share of its prior mode.
min_noise_level: 0.1

# The share of a pair's noise variance that is its action's mean, and not the local fit.
common_noise: 0.3

# The fixed-point steps for each component's noise level.
noise_iterations: 6

# How many joint choices of mixture components the posterior averages over.
beam_width: 32

# Without sources, how many random functions in each basis stand for the next state.
scratch_probes: 8

# Without sources, likelihood tempering gives a next state the weight of this many probes.
scratch_effective_probes: 3.0

# The prior noise level of a component that ignores the sources counts as this many rows.
scratch_noise_prior_rows: 1.0

# The `min_noise_level` of outputs whose scale no source gives.
scratch_min_noise_level: 0.0001

# The prior standard deviation of a mean outcome, over that of the residual around it.
intercept_scale: 3.0

# The least variance-weighted log eigenvalue gap at which the input's PCA is a basis too.
min_spectral_gap: 0.01

# The ridge of the Bellman backup on the reweighted source transitions.
pool_ridge: 0.001

# The least importance weight of a source transition.
min_pool_weight: 0.001

# The ridge by which rewards at typical pairs are projected on the features.
projection_ridge: 0.0001

# Under pessimism, the most target rows that the sources count as for each fitted weight.
borrowed_rows: 40.0

# How many models are drawn for the regret and for directed queries.
posterior_draws: 32

# The ridge of V's regression on the probes, in a drawn model.
probe_ridge: 0.01

# Drawn models differ in termination only if its probability somewhere exceeds this.
min_termination: 0.05

# The residual variance, over the outcome's, from which a target is unlike the sources.
outcome_departure: 0.5

# The same for the next state, over a probe's noise variance.
dynamics_departure: 3.0

# The posterior probability of the raw input's components from which φ is called lacking.
raw_input_probability: 0.99

# The most weight of a descriptor's guess at a task, beside the sources' own spread.
max_descriptor_weight: 0.95

# The queries of the first round, and the fewest of any.
first_round: 5

# The most queries of a round, which otherwise doubles the total.
largest_round: 2000

# The factor by which a round of directed queries grows the total.
directed_growth: 1.25

# The share of an output's variance that a design adds to a query's noise.
min_query_noise: 0.01

# The design weight of a pair that no drawn policy visits, where the mean occupancy is 1.
unvisited_weight: 0.1

# A further discount for drawn policies, which prefers the shorter of routes that pay alike.
occupancy_discount: 0.99
