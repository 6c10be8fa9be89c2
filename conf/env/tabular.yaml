# Your own tasks as tables in an .npz file (docs/file-formats.md). The last target.tasks are targets.
_target_: mtrl.envs.Tabular
path: ???      # the file, with the arrays transitions and rewards
horizon: ???   # H
discount: 1.0  # γ
describe: null  # a function from a task's number to the numbers that you know about it

recommended:   # this family's defaults for keys outside env
  targets: 1   # target.tasks
