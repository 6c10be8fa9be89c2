# Any Gymnasium environment that has a P table, with keyword arguments for each task.
_target_: mtrl.envs.GymnasiumTables
id: ???                       # such as FrozenLake-v1, CliffWalking-v1 or Taxi-v4
horizon: ???                  # H; it replaces the environment's own time limit
discount: 1.0                 # γ
kwargs: {}                    # arguments that all tasks share, as in +env.kwargs.map_name=8x8
tasks: []                     # each task's own arguments; the last target.tasks are the targets
describe: null  # a function from a task's number to the numbers that you know about it

recommended:                  # this family's defaults for keys outside env
  samples: 5000               # source.samples
  targets: 1   # target.tasks
