# The combination lock, through episodes alone.
defaults:
  - override /transfer@_global_.transfer: online

_target_: mtrl.envs.Episodic
make: mtrl.envs.episodic_lock
num_tasks: null
horizon: 25  # H
discount: 1.0  # γ
controller: null  # a function from a task's number to your present way to act, as a teacher and a yardstick
demonstrations: null  # its episodes on each source; null gives it a share of the steps
names: null       # a name for each task
describe: null    # a function from a task's number to the numbers that you know about it
workers: 1        # the processes that step the sources

recommended:  # this family's defaults for keys outside env
  tasks: 5  # source.tasks
  samples: 25000  # source.samples
  targets: 3  # target.tasks
  episodes: 200  # transfer.episodes
  rollouts: 20  # evaluation.episodes
  baselines: [scratch, zero_shot, lsvi_ucb]
