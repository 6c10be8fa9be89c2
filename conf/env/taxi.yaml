# Gymnasium's Taxi with moved stands and rainy roads.
_target_: mtrl.envs.Taxi
horizon: 30                   # H
discount: 1.0                 # γ
stand_shift: 1                # each stand moves by at most this many rows and columns, 0 to 4
success_rate: [0.8, 1.0]      # range of each task's chance that a move does not slip sideways

recommended:                  # this family's defaults for keys outside env
  tasks: 20                   # source.tasks
  samples: 6000               # source.samples
  targets: 3                  # target.tasks
  queries: 1000               # transfer.queries
