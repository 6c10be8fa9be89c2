# For continuous actions, and for live tasks whose states are too many for a table.
name: neural
_target_: mtrl.models.NeuralModel

# The most dimensions of z that the dynamics depend on.
dynamics_rank: 8

# The most dimensions of z that the reward and the termination depend on.
reward_rank: 16

# The number of features ψ(x, u, x′) that the reward heads get besides φ.
reward_features: 48

# The width of ψ's hidden layers.
reward_width: 128

# The number of ψ's hidden layers.
reward_layers: 2

# The initial standard deviation of z, and of the heads times the root of their fan-in.
init_scale: 0.1

# A predicted termination within this margin of 0 or 1 is rounded to it.
termination_margin: 0.05

# Whether the previous observation is a part of the state. auto tries both on live tasks.
history: auto

# auto looks at the outputs that have a larger median squared error without it.
history_error: 0.1

# It takes the previous observation if that divides one of those errors by more.
history_gain: 4.0

# An observation of more numbers is encoded, and the world model predicts the latent state.
max_predicted: 512

# The numbers in that latent state.
latent_dim: 12

# Adam's peak learning rate for the encoder.
encoder_lr: 0.001

# The transitions in one update of the encoder, which has as many as the world model.
encoder_batch_size: 64

# The weight of the penalty that keeps the latent state's covariance near the identity.
whitening_weight: 0.3

# AdamW's peak learning rate for φ, ψ and the heads.
model_lr: 0.004

# AdamW's peak learning rate for the task vectors.
vector_lr: 0.02

# The transitions in one update of the world model.
model_batch_size: 256

# AdamW's decay of the gradient's running mean.
model_beta1: 0.9

# AdamW's decay of the squared gradient's running mean.
model_beta2: 0.99

# AdamW's weight decay.
model_weight_decay: 0.02

# The updates over which the learning rate rises at the start of each fit.
model_warmup: 20

# The largest norm of the world model's gradient.
model_grad_clip: 10.0

# The termination's weight in the loss, where the reward and the dynamics have 1 each.
termination_weight: 0.1

# The step size of the running mean squared error by which each output's loss is divided.
error_smoothing: 0.02

# The variance that is added to each output's mean squared error.
error_floor: 0.0001

# The degrees of freedom of the dynamics' errors. Fewer discount outliers; 0 is Gaussian.
student_degrees: 0.0

# The same with discrete actions. Observations of whole numbers alone have Gaussian errors.
q_student_degrees: 4.0

# The share of transitions that is held out, to test whether the tasks' dynamics differ.
validation_share: 0.05

# An output varies between tasks if the mean z multiplies its squared error by more.
variation_ratio: 1.3

# For the dynamics, the mean increase must also be so many standard errors.
variation_z: 3.0

# From this factor on, it need not be.
clear_variation_ratio: 3.0

# The most consecutive steps that count as one observation because their errors correlate.
max_correlated_steps: 20.0

# The root mean square norm of each half of the task embedding that the actor-critic gets.
embedding_scale: 2.0

# The prior probability of the mixture component that spans all sources.
broad_weight: 0.3

# That component's covariance, as a multiple of the sources'.
broad_inflation: 2.0

# The most prior probability of the component that a task's descriptor gives.
max_descriptor_weight: 0.95

# The multiple of an output's variance between neighbouring sources that counts as noise.
local_noise: 2.0

# The limit of that added noise, as a multiple of the model's own.
max_local_noise: 4.0

# The width of the actor's and the critics' hidden layers.
actor_critic_width: 128

# The number of the actor's and of each critic's hidden layers.
actor_critic_layers: 2

# The number of Q-networks, whose minimum is the TD target.
num_critics: 2

# The least log standard deviation of the actor's Gaussian.
log_std_min: -5.0

# The greatest log standard deviation of the actor's Gaussian.
log_std_max: 1.0

# The critic's effective horizon 1 / (1 − γ), as a share of a short or settled episode.
lookahead_share: 0.2

# The shortest effective horizon, unless the task's own discount gives a shorter one.
min_lookahead: 20.0

# The longest effective horizon.
max_lookahead: 200.0

# The width of the Q-network's hidden layers.
q_width: 192

# Its `lookahead_share`. Tasks with discrete actions more often pay only at their end.
q_lookahead_share: 0.5

# Its longest effective horizon.
max_q_lookahead: 100.0

# β: the share of an action's regret by which its TD target is lowered.
advantage_weight: 0.5

# The transitions in one of its replay batches.
q_batch_size: 192

# The Q-network's updates for each new step.
q_update_ratio: 0.35

# Its `td_steps`. Even, so that a step there and back is valued by the state that it left.
q_td_steps: 4

# ε: the share of random actions while a target is fine-tuned, and the sources' median one.
exploration_rate: 0.05

# Each episode of a source draws its ε log-uniformly, within this factor of that.
exploration_spread: 6.0

# The most steps for which such a random action is held.
max_held_steps: 10

# That of cloning the steps which returned more than expected, once exploring has ended.
self_imitation_weight: 0.7

# The temperature of behaviour cloning's softmax, in standard deviations of Q.
q_temperature: 0.03

# Adam's learning rate for the actor and the critics.
td_lr: 0.001

# The transitions in one replay batch of the actor-critic.
td_batch_size: 256

# The most steps of a source's own policy that one TD target spans, if none is imagined.
td_steps: 3

# The updates over which the learning rate rises whenever the optimiser starts afresh.
td_warmup: 50

# Polyak τ: the share by which the target critics move to the critics at each actor update.
polyak_tau: 0.03

# The critic updates for each actor update.
actor_delay: 2

# The entropy's initial weight α.
initial_temperature: 0.05

# The largest change of log α in one actor update.
temperature_lr: 0.004

# The least log α.
min_log_temperature: -10.0

# The entropy per action dimension toward which α is tuned.
target_entropy: -1.0

# The weight of behaviour cloning in the actor's loss, where the sources are fixed data.
imitation_weight: 1.0

# The share of a replay batch that is drawn from the demonstrations that are still better.
demonstration_share: 0.25

# The weight of cloning their actions.
demonstration_weight: 5.0

# They are compared with the mean return of so many of their source's latest episodes.
compared_episodes: 5

# GiB of the live sources' observations to keep. Beyond that, random runs of steps give way.
replay_memory: 1.0

# What visiting only new states is worth beside a reward that has hardly been found yet.
novelty_bonus: 2.0

# It has faded once so many steps for each episode's length have paid more than usual.
novelty_share: 0.2

# The share of replayed transitions that the model relabels for a randomly drawn task.
relabel_share: 0.5

# It falls if more of a standardised observation's variance lies between the tasks' starts.
near_variance: 0.2

# From this much on, few rows are relabelled, and most episodes follow their own task.
far_variance: 0.45

# Dynamics that differ are not relabelled if they have more squared error beyond noise.
max_jump_error: 0.2

# The noise on a drawn task's z, as a multiple of the distance between neighbouring sources.
relabel_jitter: 0.5

# The share of drawn tasks that has the dynamics of one source and the rewards of another.
recombined_share: 0.75

# The share of drawn tasks that is moved part of the way to the sources' mean.
blend_share: 0.15

# The share of live sources' replay that gets the actor's action and the model's outcome.
imagined_share: 0.4

# The standard deviation of the noise on an imagined action.
imagined_action_noise: 0.15

# The share of episodes that follow the source's own z throughout.
on_task_share: 0.5

# The same where nothing is relabelled, so that a source learns from its own steps alone.
unrelabelled_on_task_share: 0.85

# The share of episodes that is cut off once its reward has stopped changing.
settled_share: 0.85

# In this first share of the rounds those are short anyway, if the actions are continuous.
short_rounds_share: 0.42

# They then last this share of the horizon, but at least twice `min_lookahead`.
short_episode_share: 0.25

# The other episodes are cut into segments, of at most the horizon divided by this.
min_segments: 3

# The share of segments that follow a random source's z, and not noise alone.
guided_share: 0.85

# The longest correlation time of purely random actions, as a share of the horizon.
random_noise_time: 0.25

# The longest correlation time of the actor's exploration noise, in steps.
actor_noise_time: 2.0

# The fewest sources that step together. There are more if their episodes are short.
min_parallel_episodes: 4

# The fewest steps that are collected between two bouts of SAC updates.
train_interval: 1000

# That interval grows to this share of the steps so far.
train_interval_share: 0.02

# The fewest rounds of collecting and fitting on live sources.
min_rounds: 3

# The most such rounds; within the limits there is one for each episode of a source.
max_rounds: 12

# There is also at least one for so many steps of all sources.
round_steps: 10000

# The rounds of fitting on fixed data.
offline_rounds: 4

# The most steps of fixed data that count toward the number of updates.
offline_max_steps: 200000

# The world model's updates for each new step.
model_update_ratio: 0.1

# The factor on the world model's updates in the last live round.
final_model_factor: 2

# SAC's updates for each new step, before those for the size of the task.
td_update_ratio: 0.12

# SAC's further updates for each new step and each dimension of observation and action.
td_update_ratio_per_dim: 0.02

# SAC's most updates for each new step.
max_td_update_ratio: 0.5

# Beyond so many live steps, the world model's and SAC's updates grow as their square root.
full_ratio_steps: 100000

# The share of SAC's updates that the last live round repeats at a falling learning rate.
annealing_share: 0.35

# The fewest updates in a round's fit of the world model, or of SAC to a new world model.
min_updates: 300

# The candidate plans in each iteration.
search_samples: 64

# The best candidates, whose weighted mean is the next plan.
search_elites: 10

# The search's iterations times its depth, so that a shallow search gets more of them.
search_budget: 16

# The fewest iterations.
min_search_iterations: 2

# The most iterations.
max_search_iterations: 5

# The root mean square norm of the widest candidate's offset from the actor's action.
search_std: 1.5

# The factor by which the candidates narrow at each iteration.
search_std_decay: 0.7

# The steps at which an offset is drawn, and between which it is interpolated.
search_knots: 4

# The cost of a squared offset, which keeps the search from exploiting the model's errors.
offset_penalty: 0.003

# The fewest steps that a search looks ahead, as a shallow one exploits the critic's errors.
min_search_depth: 4

# The most steps that a search looks ahead.
max_search_depth: 8

# A search goes as deep as the model's open-loop mean squared error stays below this.
max_rollout_error: 0.02

# Act on the component with the largest optimism·(1 − γ)·V − log(1 + Δ log p).
optimism: 6.0

# Fine-tune at this multiple of the worst source's error; warn at that of held-out misfits.
ood_ratio: 4.0

# The mean squared error by which it must exceed that.
ood_margin: 0.01

# The fewest steps on which a target's errors are tested.
ood_min_steps: 10

# The fewest new steps for which a target is tested, or first fitted, at an episode's end.
fine_tune_min_steps: 50

# The fewest updates of a target that is fine-tuned, at each episode's end.
min_fine_tune_updates: 100

# Fine-tune after so many poor episodes in a row, or a multiple where the sources have many.
poor_episodes: 2

# After such an episode, discrete actions are planned over so many of the latest steps.
recall_steps: 1000

# The steps for which the sources' Q-value of an action counts in that plan.
recall_weight: 0.05

# The new steps after which that happens within an episode, and the updates of a first fit.
fine_tune_interval: 250

# The most updates on a target's data that arrive all at once.
max_fine_tune_updates: 10000

# The weight of behaviour cloning on a target. `transfer.caution` sets it for logs.
fine_tune_imitation: 0.0

# A cautious policy is an actor that has learned the search's actions at so many states.
distilled_states: 256

# The standard deviation of the action noise while a target is fine-tuned.
fine_tune_noise: 0.2
