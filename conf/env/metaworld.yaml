# Meta-World's benchmarks. They need the metaworld extra. See docs/multitask.md.
defaults:
  - override /transfer@_global_.transfer: online

_target_: mtrl.envs.MetaWorld
benchmark: MT10    # MT1, MT10, MT50, ML1 or ML10
name: null         # the class of MT1 or ML1, such as push-v3
demonstrations: 0  # episodes of the scripted expert on each source, which count as steps
horizon: 500       # H
discount: 1.0      # γ
workers: 1         # the processes that step the sources

recommended:       # this family's defaults for keys outside env
  samples: 25000   # source.samples
  targets: 0       # target.tasks
  episodes: 2      # transfer.episodes
  rollouts: 10     # evaluation.episodes
