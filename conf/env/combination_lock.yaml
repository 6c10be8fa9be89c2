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
  samples: 1500               # source.samples
