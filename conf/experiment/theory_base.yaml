# @package _global_
# Algorithms 1 and 2 to the letter on a linear MDP, with the true d and ample source data.
defaults:
  - override /env: linear_mdp
  - override /fitter: svd
  - override /representation: linear
  - override /sampler: balanced
  - override /sampler@source.sampler: balanced
  - override /transfer: paper

baselines: []
representation:
  dim: ${env.dim}
  blocks: false
rehearsal:
  tasks: 0
source:
  samples: 1000000000
  repeats: paper
  reuse: false
target:
  tasks: 5
trainer:
  clip: false
evaluation:
  source_tasks: 0
transfer:
  ridge: 0.0  # as in the theorem; on orthonormal B a fixed ridge is a bias that grows with D
