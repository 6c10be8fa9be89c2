# Your own Gymnasium envs, used through reset and step alone. See docs/online.md.
# Give either make with num_tasks, or id with tasks. The last target.tasks tasks are the targets.
defaults:
  - override /transfer@_global_.transfer: online

_target_: mtrl.envs.Episodic
make: null       # a function from a task's number to its env, such as my_envs.make
num_tasks: null  # how many tasks it has
id: null         # a registered env, such as CartPole-v1
tasks: []        # each task's own keyword arguments for that env
kwargs: {}       # keyword arguments that all tasks share, as in +env.kwargs.size=8
horizon: ???     # H, the most steps of an episode
discount: 1.0    # γ
action_bounds: null  # [low, high], for a Box of actions that has no bounds of its own
controller: null  # a function from a task's number to your present way to act, as a teacher and a yardstick
demonstrations: null  # its episodes on each source; null gives it a share of the steps
names: null       # a name for each task
describe: null    # a function from a task's number to the numbers that you know about it
workers: 1        # the processes that step the sources

recommended:     # this family's defaults for keys outside env
  targets: 1     # target.tasks
  rollouts: 10   # evaluation.episodes
