# @package _global_
# Meta-World's ML1: 50 hidden goals of one class, two demonstrations of each, and 100,000 steps in all.
defaults:
  - override /env: metaworld

env:
  benchmark: ML1
  name: reach-v3  # or push-v3, pick-place-v3, ...
  demonstrations: 2
source:
  tasks: 50
  samples: 2000
target:
  tasks: 25
transfer:
  episodes: 1  # the policy that is scored is then that of the second episode
baselines: [zero_shot]  # the goal-blind control
evaluation:
  source_tasks: 10
  episodes: 2
