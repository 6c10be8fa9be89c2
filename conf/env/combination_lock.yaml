# Locks that open after H correct actions in a row. The dynamics depend on the level.
_target_: mtrl.envs.CombinationLock
horizon: 25                   # H, at least 2
discount: 1.0                 # γ
num_actions: 10               # A; one is correct in each good state
noise: 0.1                    # standard deviation of the observations' noise, before the mixing
donors: 5                     # targets copy each level from one of the first this many sources

recommended:                  # this family's defaults for keys outside env
  tasks: 5                    # source.tasks
  samples: 1000               # source.samples
  targets: 5                  # target.tasks
  sweeps: 6                   # trainer.sweeps
  next_targets: 0             # trainer.next_targets
  network_dim: 40             # representation.dim of a network
  lr: 0.01                    # fitter.optimizer.lr
  steps: 2000                 # fitter.steps
