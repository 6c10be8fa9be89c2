# Random linear MDPs over one-hot states, which share one known representation.
_target_: mtrl.envs.LinearMDP
horizon: 5                    # H
discount: 1.0                 # γ
input_dim: 100                # D, the number of state-action pairs; a multiple of num_actions
num_actions: 4                # A
dim: 5                        # the true d, at most D
reward_noise: 0.1             # σ: rewards get noise that is uniform in [−σ, σ]
imbalance: 5                  # the unbalanced basis raises κ by up to this factor

recommended:                  # this family's defaults for keys outside env
  tasks: 50                   # source.tasks
  samples: 1000               # source.samples
