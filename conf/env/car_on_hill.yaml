# Multi-task Car-on-Hill (D'Eramo et al., 2020). The first 8 sources are the published tasks.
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
