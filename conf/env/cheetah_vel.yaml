# Cheetah-Vel: run at an unknown speed. It needs the mujoco extra.
defaults:
  - override /transfer@_global_.transfer: online

_target_: mtrl.envs.Episodic
make: mtrl.envs.cheetah_vel
num_tasks: null
horizon: 200  # H
discount: 1.0  # γ
controller: null  # a function from a task's number to your present way to act, as a teacher and a yardstick
demonstrations: null  # its episodes on each source; null gives it a share of the steps
names: null       # a name for each task
describe: null    # a function from a task's number to the numbers that you know about it
workers: 1        # the processes that step the sources

recommended:  # this family's defaults for keys outside env
  tasks: 40  # source.tasks
  samples: 2500  # source.samples
  targets: 10  # target.tasks
  episodes: 2  # transfer.episodes
  rollouts: 2  # evaluation.episodes
