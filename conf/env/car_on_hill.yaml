# Multi-task Car-on-Hill (D'Eramo et al., 2020). The first 8 sources are the published tasks.
defaults:
  - override /sampler@_global_.sampler: uniform  # a design would favour the box's poorly fitted edges

_target_: mtrl.envs.CarOnHill
horizon: 50               # H
discount: 0.95            # γ
episode_length: 100       # the most steps in an episode, which acts on level 1's Q-function
source_mass: [0.8, 1.2]   # range of m in the sources after the eighth
source_force: [4.0, 4.5]  # range of F in the sources after the eighth
target_mass: [0.8, 1.2]   # range of m in the targets
target_force: [4.0, 4.5]  # range of F in the targets

recommended:              # this family's defaults for keys outside env
  tasks: 8                # source.tasks
  samples: 3000           # source.samples
  targets: 3              # target.tasks
  next_targets: 0         # trainer.next_targets
  sweeps: 16              # trainer.sweeps
  network_dim: 64         # representation.dim of a network
  lr: 0.005               # fitter.optimizer.lr
  hidden: [64, 64, 64, 64, 64]  # representation.hidden of the MLP
  batch_size: 512         # fitter.batch_size
  steps: 2000             # fitter.steps
  caution: 0.5            # trainer.caution and transfer.caution
