# Section 7.1's maze, observed as a one-hot cell followed by noise.
_target_: mtrl.envs.NoisyGrid
horizon: 10                   # H
discount: 1.0                 # γ
observation_dim: 100          # one-hot cells plus noise coordinates
noise: 0.1                    # σ′ of the noise coordinates
cell_noise: 0.0               # noise on the one-hot coordinates themselves
maze: [".....", ".##..", "...#.", ".#.#.", "....#"]  # "." is vacant and "#" a wall
fires: 3                      # burning cells in each task
ground_reward: -1.0           # paid on entering a plain cell
fire_reward: -10.0            # paid on entering a fire
destination_reward: 100.0     # paid on entering the destination, which ends the episode
source_deviation: [0.0, 0.3]  # range of the sources' p, the chance of a random move
target_deviation: 0.05        # the targets' p
permute_target: false         # shuffle which observation stands for which cell in each target
unseen_destinations: 0        # cells that only targets have as their destination

recommended:                  # this family's defaults for keys outside env
  tasks: 80                   # source.tasks
  samples: 1250               # source.samples
  queries: [20, 100]          # transfer.queries
