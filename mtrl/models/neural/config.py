"""The neural model's hyperparameters. Importing this loads no torch."""

from typing import Literal, Self

from pydantic import Field, model_validator

from mtrl.core.config import ModelConfig

# In each pair of fields, the first may not exceed the second.
_ORDERED = (
    ("log_std_min", "log_std_max"),
    ("min_lookahead", "max_lookahead"),
    ("min_rounds", "max_rounds"),
    ("td_update_ratio", "max_td_update_ratio"),
    ("search_elites", "search_samples"),
    ("min_search_iterations", "max_search_iterations"),
    ("min_search_depth", "max_search_depth"),
)


class NeuralConfig(ModelConfig):
    """A world model with heads that are linear in a task vector z, SAC, and an MPPI search.

    States, rewards and the model's errors are standardised, and actions lie in [−1, 1].
    """

    # The world model
    dynamics_rank: int = Field(default=8, ge=1, le=256)
    """The most dimensions of z that the dynamics depend on."""
    reward_rank: int = Field(default=16, ge=1, le=256)
    """The most dimensions of z that the reward and the termination depend on."""
    reward_features: int = Field(default=48, ge=1, le=4096)
    """The number of features ψ(x, u, x′) that the reward heads get besides φ."""
    reward_width: int = Field(default=128, ge=1, le=4096)
    """The width of ψ's hidden layers."""
    reward_layers: int = Field(default=2, ge=1, le=16)
    """The number of ψ's hidden layers."""
    init_scale: float = Field(default=0.1, gt=0)
    """The initial standard deviation of z, and of the heads times the root of their fan-in."""
    termination_margin: float = Field(default=0.05, ge=0, lt=0.5)
    """A predicted termination within this margin of 0 or 1 is rounded to it."""

    history: Literal["auto"] | bool = "auto"
    """Whether the previous observation is a part of the state. auto tries both on live tasks."""
    history_error: float = Field(default=0.1, gt=0)
    """auto looks at the outputs that have a larger median squared error without it."""
    history_gain: float = Field(default=4.0, gt=1)
    """It takes the previous observation if that divides one of those errors by more."""

    # Images, and other wide observations
    max_predicted: int = Field(default=512, ge=1, le=4096)
    """An observation of more numbers is encoded, and the world model predicts the latent state."""
    latent_dim: int = Field(default=12, ge=2, le=512)
    """The numbers in that latent state."""
    encoder_lr: float = Field(default=1e-3, gt=0, le=1)
    """Adam's peak learning rate for the encoder."""
    encoder_batch_size: int = Field(default=64, ge=2, le=65_536)
    """The transitions in one update of the encoder, which has as many as the world model."""
    whitening_weight: float = Field(default=0.3, gt=0)
    """The weight of the penalty that keeps the latent state's covariance near the identity."""

    # Fitting the world model
    model_lr: float = Field(default=4e-3, gt=0, le=1)
    """AdamW's peak learning rate for φ, ψ and the heads."""
    vector_lr: float = Field(default=2e-2, gt=0, le=1)
    """AdamW's peak learning rate for the task vectors."""
    model_batch_size: int = Field(default=256, ge=2, le=65_536)
    """The transitions in one update of the world model."""
    model_beta1: float = Field(default=0.9, ge=0, lt=1)
    """AdamW's decay of the gradient's running mean."""
    model_beta2: float = Field(default=0.99, ge=0, lt=1)
    """AdamW's decay of the squared gradient's running mean."""
    model_weight_decay: float = Field(default=0.02, ge=0)
    """AdamW's weight decay."""
    model_warmup: int = Field(default=20, ge=1)
    """The updates over which the learning rate rises at the start of each fit."""
    model_grad_clip: float = Field(default=10.0, gt=0)
    """The largest norm of the world model's gradient."""
    termination_weight: float = Field(default=0.1, ge=0)
    """The termination's weight in the loss, where the reward and the dynamics have 1 each."""
    error_smoothing: float = Field(default=0.02, gt=0, le=1)
    """The step size of the running mean squared error by which each output's loss is divided."""
    error_floor: float = Field(default=1e-4, gt=0)
    """The variance that is added to each output's mean squared error."""
    student_degrees: float = Field(default=0.0, ge=0)
    """The degrees of freedom of the dynamics' errors. Fewer discount outliers; 0 is Gaussian."""
    q_student_degrees: float = Field(default=4.0, ge=0)
    """The same with discrete actions. Observations of whole numbers alone have Gaussian errors."""
    validation_share: float = Field(default=0.05, gt=0, le=0.5)
    """The share of transitions that is held out, to test whether the tasks' dynamics differ."""

    # The prior and the posterior over z
    variation_ratio: float = Field(default=1.3, ge=0)
    """An output varies between tasks if the mean z multiplies its squared error by more."""
    variation_z: float = Field(default=3.0, ge=0)
    """For the dynamics, the mean increase must also be so many standard errors."""
    clear_variation_ratio: float = Field(default=3.0, ge=0)
    """From this factor on, it need not be."""
    max_correlated_steps: float = Field(default=20.0, ge=1)
    """The most consecutive steps that count as one observation because their errors correlate."""
    embedding_scale: float = Field(default=2.0, gt=0)
    """The root mean square norm of each half of the task embedding that the actor-critic gets."""
    broad_weight: float = Field(default=0.3, gt=0, lt=1)
    """The prior probability of the mixture component that spans all sources."""
    broad_inflation: float = Field(default=2.0, gt=0)
    """That component's covariance, as a multiple of the sources'."""
    max_descriptor_weight: float = Field(default=0.95, gt=0, lt=1)
    """The most prior probability of the component that a task's descriptor gives."""
    local_noise: float = Field(default=2.0, ge=0)
    """The multiple of an output's variance between neighbouring sources that counts as noise."""
    max_local_noise: float = Field(default=4.0, ge=0)
    """The limit of that added noise, as a multiple of the model's own."""

    # The actor-critic
    actor_critic_width: int = Field(default=128, ge=1, le=4096)
    """The width of the actor's and the critics' hidden layers."""
    actor_critic_layers: int = Field(default=2, ge=1, le=16)
    """The number of the actor's and of each critic's hidden layers."""
    num_critics: int = Field(default=2, ge=1, le=32)
    """The number of Q-networks, whose minimum is the TD target."""
    log_std_min: float = Field(default=-5.0, ge=-20)
    """The least log standard deviation of the actor's Gaussian."""
    log_std_max: float = Field(default=1.0, le=5)
    """The greatest log standard deviation of the actor's Gaussian."""
    lookahead_share: float = Field(default=0.2, gt=0)
    """The critic's effective horizon 1 / (1 − γ), as a share of a short or settled episode."""
    min_lookahead: float = Field(default=20.0, ge=1)
    """The shortest effective horizon, unless the task's own discount gives a shorter one."""
    max_lookahead: float = Field(default=200.0, ge=1, le=1e6)
    """The longest effective horizon."""

    # Q-learning, for discrete actions
    q_width: int = Field(default=192, ge=1, le=4096)
    """The width of the Q-network's hidden layers."""
    q_lookahead_share: float = Field(default=0.5, gt=0)
    """Its `lookahead_share`. Tasks with discrete actions more often pay only at their end."""
    max_q_lookahead: float = Field(default=100.0, ge=1, le=1e6)
    """Its longest effective horizon."""
    advantage_weight: float = Field(default=0.5, ge=0, lt=1)
    """β: the share of an action's regret by which its TD target is lowered."""
    q_batch_size: int = Field(default=192, ge=1, le=65_536)
    """The transitions in one of its replay batches."""
    q_update_ratio: float = Field(default=0.35, ge=0)
    """The Q-network's updates for each new step."""
    q_td_steps: int = Field(default=4, ge=1, le=100)
    """Its `td_steps`. Even, so that a step there and back is valued by the state that it left."""
    exploration_rate: float = Field(default=0.05, ge=1e-6, lt=1)
    """ε: the share of random actions while a target is fine-tuned, and the sources' median one."""
    exploration_spread: float = Field(default=6.0, ge=1)
    """Each episode of a source draws its ε log-uniformly, within this factor of that."""
    max_held_steps: int = Field(default=10, ge=2)
    """The most steps for which such a random action is held."""
    self_imitation_weight: float = Field(default=0.7, ge=0)
    """That of cloning the steps which returned more than expected, once exploring has ended."""
    q_temperature: float = Field(default=0.03, gt=0)
    """The temperature of behaviour cloning's softmax, in standard deviations of Q."""

    # Temporal-difference learning
    td_lr: float = Field(default=1e-3, gt=0, le=1)
    """Adam's learning rate for the actor and the critics."""
    td_batch_size: int = Field(default=256, ge=1, le=65_536)
    """The transitions in one replay batch of the actor-critic."""
    td_steps: int = Field(default=3, ge=1, le=100)
    """The most steps of a source's own policy that one TD target spans, if none is imagined."""
    td_warmup: int = Field(default=50, ge=1)
    """The updates over which the learning rate rises whenever the optimiser starts afresh."""
    polyak_tau: float = Field(default=0.03, gt=0, le=1)
    """Polyak τ: the share by which the target critics move to the critics at each actor update."""
    actor_delay: int = Field(default=2, ge=1)
    """The critic updates for each actor update."""
    initial_temperature: float = Field(default=0.05, gt=0)
    """The entropy's initial weight α."""
    temperature_lr: float = Field(default=4e-3, ge=0, le=1)
    """The largest change of log α in one actor update."""
    min_log_temperature: float = Field(default=-10.0, le=0)
    """The least log α."""
    target_entropy: float = Field(default=-1.0, lt=0.69)
    """The entropy per action dimension toward which α is tuned."""
    imitation_weight: float = Field(default=1.0, ge=0)
    """The weight of behaviour cloning in the actor's loss, where the sources are fixed data."""

    # Demonstrations
    demonstration_share: float = Field(default=0.25, ge=0, le=1)
    """The share of a replay batch that is drawn from the demonstrations that are still better."""
    demonstration_weight: float = Field(default=5.0, ge=0)
    """The weight of cloning their actions."""
    compared_episodes: int = Field(default=5, ge=1)
    """They are compared with the mean return of so many of their source's latest episodes."""

    # Replay
    replay_memory: float = Field(default=1.0, gt=0)
    """GiB of the live sources' observations to keep. Beyond that, random runs of steps give way."""
    novelty_bonus: float = Field(default=2.0, ge=0)
    """What visiting only new states is worth beside a reward that has hardly been found yet."""
    novelty_share: float = Field(default=0.2, gt=0)
    """It has faded once so many steps for each episode's length have paid more than usual."""
    relabel_share: float = Field(default=0.5, ge=0, le=1)
    """The share of replayed transitions that the model relabels for a randomly drawn task."""
    near_variance: float = Field(default=0.2, ge=0)
    """It falls if more of a standardised observation's variance lies between the tasks' starts."""
    far_variance: float = Field(default=0.45, gt=0)
    """From this much on, few rows are relabelled, and most episodes follow their own task."""
    max_jump_error: float = Field(default=0.2, ge=0)
    """Dynamics that differ are not relabelled if they have more squared error beyond noise."""
    relabel_jitter: float = Field(default=0.5, ge=0)
    """The noise on a drawn task's z, as a multiple of the distance between neighbouring sources."""
    recombined_share: float = Field(default=0.75, ge=0, le=1)
    """The share of drawn tasks that has the dynamics of one source and the rewards of another."""
    blend_share: float = Field(default=0.15, gt=0, le=1)
    """The share of drawn tasks that is moved part of the way to the sources' mean."""
    imagined_share: float = Field(default=0.4, ge=0, le=1)
    """The share of live sources' replay that gets the actor's action and the model's outcome."""
    imagined_action_noise: float = Field(default=0.15, ge=0)
    """The standard deviation of the noise on an imagined action."""

    # Collecting from live sources
    on_task_share: float = Field(default=0.5, ge=0, le=1)
    """The share of episodes that follow the source's own z throughout."""
    unrelabelled_on_task_share: float = Field(default=0.85, ge=0, le=1)
    """The same where nothing is relabelled, so that a source learns from its own steps alone."""
    settled_share: float = Field(default=0.85, ge=0, le=1)
    """The share of episodes that is cut off once its reward has stopped changing."""
    short_rounds_share: float = Field(default=0.42, ge=0, le=1)
    """In this first share of the rounds those are short anyway, if the actions are continuous."""
    short_episode_share: float = Field(default=0.25, gt=0, le=1)
    """They then last this share of the horizon, but at least twice `min_lookahead`."""
    min_segments: int = Field(default=3, ge=1)
    """The other episodes are cut into segments, of at most the horizon divided by this."""
    guided_share: float = Field(default=0.85, ge=0, le=1)
    """The share of segments that follow a random source's z, and not noise alone."""
    random_noise_time: float = Field(default=0.25, ge=0)
    """The longest correlation time of purely random actions, as a share of the horizon."""
    actor_noise_time: float = Field(default=2.0, ge=1)
    """The longest correlation time of the actor's exploration noise, in steps."""
    min_parallel_episodes: int = Field(default=4, ge=1)
    """The fewest sources that step together. There are more if their episodes are short."""
    train_interval: int = Field(default=1000, ge=1)
    """The fewest steps that are collected between two bouts of SAC updates."""
    train_interval_share: float = Field(default=0.02, ge=0, le=1)
    """That interval grows to this share of the steps so far."""

    # The schedule of rounds
    min_rounds: int = Field(default=3, ge=2)
    """The fewest rounds of collecting and fitting on live sources."""
    max_rounds: int = Field(default=12, ge=2)
    """The most such rounds; within the limits there is one for each episode of a source."""
    round_steps: int = Field(default=10_000, ge=1)
    """There is also at least one for so many steps of all sources."""
    offline_rounds: int = Field(default=4, ge=1)
    """The rounds of fitting on fixed data."""
    offline_max_steps: int = Field(default=200_000, ge=1)
    """The most steps of fixed data that count toward the number of updates."""
    model_update_ratio: float = Field(default=0.1, ge=0)
    """The world model's updates for each new step."""
    final_model_factor: int = Field(default=2, ge=1)
    """The factor on the world model's updates in the last live round."""
    td_update_ratio: float = Field(default=0.12, ge=0)
    """SAC's updates for each new step, before those for the size of the task."""
    td_update_ratio_per_dim: float = Field(default=0.02, ge=0)
    """SAC's further updates for each new step and each dimension of observation and action."""
    max_td_update_ratio: float = Field(default=0.5, ge=0)
    """SAC's most updates for each new step."""
    full_ratio_steps: int = Field(default=100_000, ge=1)
    """Beyond so many live steps, the world model's and SAC's updates grow as their square root."""
    annealing_share: float = Field(default=0.35, ge=0)
    """The share of SAC's updates that the last live round repeats at a falling learning rate."""
    min_updates: int = Field(default=300, ge=1)
    """The fewest updates in a round's fit of the world model, or of SAC to a new world model."""

    # The MPPI search
    search_samples: int = Field(default=64, ge=2, le=16_384)
    """The candidate plans in each iteration."""
    search_elites: int = Field(default=10, ge=2)
    """The best candidates, whose weighted mean is the next plan."""
    search_budget: int = Field(default=16, ge=1)
    """The search's iterations times its depth, so that a shallow search gets more of them."""
    min_search_iterations: int = Field(default=2, ge=1)
    """The fewest iterations."""
    max_search_iterations: int = Field(default=5, ge=1, le=100)
    """The most iterations."""
    search_std: float = Field(default=1.5, gt=0)
    """The root mean square norm of the widest candidate's offset from the actor's action."""
    search_std_decay: float = Field(default=0.7, gt=0, le=1)
    """The factor by which the candidates narrow at each iteration."""
    search_knots: int = Field(default=4, ge=1)
    """The steps at which an offset is drawn, and between which it is interpolated."""
    offset_penalty: float = Field(default=0.003, ge=0)
    """The cost of a squared offset, which keeps the search from exploiting the model's errors."""
    min_search_depth: int = Field(default=4, ge=0)
    """The fewest steps that a search looks ahead, as a shallow one exploits the critic's errors."""
    max_search_depth: int = Field(default=8, ge=0, le=100)
    """The most steps that a search looks ahead."""
    max_rollout_error: float = Field(default=0.02, gt=0)
    """A search goes as deep as the model's open-loop mean squared error stays below this."""

    # Adapting to a target
    optimism: float = Field(default=6.0, ge=0, le=1e3)
    """Act on the component with the largest optimism·(1 − γ)·V − log(1 + Δ log p)."""
    ood_ratio: float = Field(default=4.0, ge=0)
    """Fine-tune at this multiple of the worst source's error; warn at that of held-out misfits."""
    ood_margin: float = Field(default=0.01, ge=0)
    """The mean squared error by which it must exceed that."""
    ood_min_steps: int = Field(default=10, ge=1)
    """The fewest steps on which a target's errors are tested."""
    fine_tune_min_steps: int = Field(default=50, ge=1)
    """The fewest new steps for which a target is tested, or first fitted, at an episode's end."""
    min_fine_tune_updates: int = Field(default=100, ge=1)
    """The fewest updates of a target that is fine-tuned, at each episode's end."""
    poor_episodes: int = Field(default=2, ge=1)
    """Fine-tune after so many poor episodes in a row, or a multiple where the sources have many."""
    recall_steps: int = Field(default=1000, ge=0)
    """After such an episode, discrete actions are planned over so many of the latest steps."""
    recall_weight: float = Field(default=0.05, gt=0)
    """The steps for which the sources' Q-value of an action counts in that plan."""
    fine_tune_interval: int = Field(default=250, ge=1)
    """The new steps after which that happens within an episode, and the updates of a first fit."""
    max_fine_tune_updates: int = Field(default=10_000, ge=1)
    """The most updates on a target's data that arrive all at once."""
    fine_tune_imitation: float = Field(default=0.0, ge=0)
    """The weight of behaviour cloning on a target. `transfer.caution` sets it for logs."""
    distilled_states: int = Field(default=256, ge=1)
    """A cautious policy is an actor that has learned the search's actions at so many states."""
    fine_tune_noise: float = Field(default=0.2, ge=0)
    """The standard deviation of the action noise while a target is fine-tuned."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        for lower, upper in _ORDERED:
            if getattr(self, lower) > getattr(self, upper):
                raise ValueError(
                    f"model.{lower} is {getattr(self, lower)}; it must be at most model.{upper}, "
                    f"which is {getattr(self, upper)}."
                )
        if self.near_variance >= self.far_variance:
            raise ValueError("model.near_variance must be less than model.far_variance.")
        return self
