# Locks that open after H correct actions in a row. The dynamics depend on the level.
_target_: mtrl.envs.CombinationLock
horizon: 25                   # H, at least 2
discount: 1.0                 # γ
num_actions: 10               # A; one is correct in each good state
noise: 0.1                    # standard deviation of the observations' noise, before the mixing
donors: 5                     # targets copy each level from one of the first this many sources

recommended:                  # this family's defaults for keys outside env
  tasks: 5                    # source.tasks
  targets: 5                  # target.tasks
  network_dim: 40             # representation.dim of a network
  lr: 0.01                    # fitter.optimizer.lr
  steps: 2000                 # fitter.steps
  next_targets: 4             # trainer.next_targets
  hidden: [64, 64]            # representation.hidden of the MLP
  sweeps: 8                   # trainer.sweeps
  samples: 1500               # source.samples
  batch_size: 512             # fitter.batch_size
  next_sweeps: 1              # trainer.next_sweeps
