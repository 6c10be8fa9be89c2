"""Learn features and solve a new task from Python, with no Hydra and no files."""

import torch

import mtrl
from mtrl.envs import NoisyGrid
from mtrl.representations import Linear

# Tasks 0 to 39 are the sources, and task 40 is the target.
env = NoisyGrid(num_sources=40, num_targets=1, observation_dim=30)

trainer = mtrl.Trainer(Linear(env.spec.observation_shape, env.spec.num_actions, dim=76))
trainer.fit(mtrl.Tasks(env, range(40)), samples=500)

target = mtrl.Tasks(env, [40], purpose="target")
(solution,) = trainer.transfer(target, budget=100)

score = mtrl.evaluate(env, 40, solution.policy)
print(f"normalised gap {score.normalized_gap:.3f} from {target.queries[0]} queries")

observations = env.states(3, level=1, generator=torch.Generator().manual_seed(0)).observations
print("actions", solution.policy.act(observations, level=1).tolist())
