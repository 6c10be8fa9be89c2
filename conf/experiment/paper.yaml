# @package _global_
# Section 7.2's setting, with Algorithms 1 and 2 to the letter.
defaults:
  - override /fitter: svd
  - override /representation: linear
  - override /sampler: balanced
  - override /sampler@source.sampler: balanced
  - override /transfer: paper

baselines: [scratch, oracle]
representation:
  dim: 76
  blocks: false
rehearsal:
  tasks: 0
source:
  samples: 100000
  repeats: paper
  reuse: false
trainer:
  clip: false
