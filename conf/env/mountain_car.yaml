# Gymnasium's MountainCar, with physics drawn from these ranges until the task can be solved.
_target_: mtrl.envs.MountainCar
horizon: 200                    # H
discount: 1.0                   # γ
episode_length: 200             # the most steps in an episode, which acts on level 1's Q-function
source_force: [0.0008, 0.0015]  # the engine's force in the sources; Gymnasium's is 0.001
source_gravity: [0.002, 0.003]  # gravity in the sources; Gymnasium's is 0.0025
target_force: [0.0008, 0.0015]  # the engine's force in the targets
target_gravity: [0.002, 0.003]  # gravity in the targets
reversed_motors: 0.0            # the chance that a task's force points the other way

recommended:                    # this family's defaults for keys outside env
  tasks: 16                     # source.tasks
  samples: 3000                 # source.samples
  targets: 3                    # target.tasks
