# Gymnasium's FrozenLake on random, solvable maps.
_target_: mtrl.envs.FrozenLake
horizon: 30                   # H
discount: 1.0                 # γ
size: 8                       # the side of the square map
frozen: 0.9                   # the chance that a cell is not a hole, from 0.6 to 1
success_rate: [0.7, 0.95]     # range of each task's chance that a move does not slip sideways
start: anywhere               # anywhere (any frozen cell) or gymnasium (the top left corner)

recommended:                  # this family's defaults for keys outside env
  tasks: 200                  # source.tasks
  samples: 1000               # source.samples
  queries: 200                # transfer.queries
