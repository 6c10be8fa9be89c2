"""A loss of your own. From this folder:

mtrl representation=mlp fitter.loss._target_=custom_loss.Huber +fitter.loss.penalty=0.001
"""

from torch import nn


class Huber(nn.Module):
    """Gives outlying labels less weight than the squared error does, and keeps features small."""

    def __init__(self, penalty=0.0001):
        super().__init__()
        self.penalty = penalty

    def forward(self, network, heads, batch):
        """Named terms, whose sum is minimised. TensorBoard shows each under `loss/`."""
        features = network(batch.observations)
        predictions = batch.predict(features, heads)
        errors = nn.functional.huber_loss(predictions, batch.labels, reduction="none")
        return {
            "huber": (batch.weights[:, None] * errors).mean(),
            "size": self.penalty * features.square().mean(),
        }
