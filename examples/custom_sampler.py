"""A sampler of your own. From this folder:

mtrl sampler=custom sampler._target_=custom_sampler.Farthest +sampler.candidates=500
"""

import torch

from mtrl.samplers import Choice, Design


class Farthest(Design):
    """Queries the pair that is farthest from all earlier ones, again and again."""

    # Its first picks do not depend on the budget, so it can be asked in adaptive rounds.
    sequential = True

    def choose(self, features, taken, request):
        """Pick `request.budget` rows of `features [C, p]`. `taken [m, p]` were queried before."""
        origin = features.new_zeros(1, features.shape[1])
        distances = torch.cdist(features, torch.cat([origin, taken])).amin(1)
        picks = []
        for _ in range(request.budget):
            picks.append(distances.argmax())
            distances = distances.minimum((features - features[picks[-1]]).norm(dim=1))
        return Choice(torch.stack(picks))
