# Gymnasium's CliffWalking with random extra pits and slippery ground.
_target_: mtrl.envs.CliffWalking
horizon: 30                   # H
discount: 1.0                 # γ
pits: 3                       # cells above the bottom row that are cliff too, from 0 to 12
success_rate: [0.9, 1.0]      # range of each task's chance that a move does not slip sideways
start: anywhere               # anywhere (any safe cell) or gymnasium (the bottom left corner)

recommended:                  # this family's defaults for keys outside env
  tasks: 100                  # source.tasks
  samples: 1500               # source.samples
