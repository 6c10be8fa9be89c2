# Gymnasium's CartPole, with physics drawn uniformly from these ranges.
_target_: mtrl.envs.CartPole
horizon: 200                   # H
discount: 1.0                  # γ
episode_length: 200            # the most steps in an episode, which acts on level 1's Q-function
source_length: [0.25, 1.0]     # half the pole's length in the sources; Gymnasium's is 0.5
source_pole_mass: [0.05, 0.5]  # the pole's mass in the sources; Gymnasium's is 0.1
source_cart_mass: [0.5, 2.0]   # the cart's mass in the sources; Gymnasium's is 1
source_force: [5.0, 15.0]      # the force of a push in the sources; Gymnasium's is 10
target_length: [0.25, 1.0]     # half the pole's length in the targets
target_pole_mass: [0.05, 0.5]  # the pole's mass in the targets
target_cart_mass: [0.5, 2.0]   # the cart's mass in the targets
target_force: [5.0, 15.0]      # the force of a push in the targets
reversed_motors: 0.0           # the chance that a task's force points the other way

recommended:                   # this family's defaults for keys outside env
  tasks: 16                    # source.tasks
  samples: 3000                # source.samples
  targets: 3                   # target.tasks
