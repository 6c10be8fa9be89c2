# @package _global_
# Master Meta-World's ten classes from ten demonstrations of each, and 250,000 steps in all.
defaults:
  - override /env: metaworld

env:
  demonstrations: 10
rehearsal:
  tasks: 0  # no class is new, so none is held out
evaluation:
  source_tasks: 10
  episodes: 10
