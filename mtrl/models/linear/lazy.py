"""Priors that are learned when they are first read, from source transitions that are in φ."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.features import FeatureMap, Features
from mtrl.models.linear.config import LinearConfig
from mtrl.models.linear.learning import learn_prior
from mtrl.models.linear.prior import StagePrior


@dataclass(frozen=True, eq=False, repr=False)
class LazyPriors(Mapping[int, StagePrior]):
    """Each stage's prior. Listing the stages, or storing this, learns nothing.

    Attributes:
        features: Each stage's φ, with a skip connection.
        transitions: Each stage's source rows, with φ in place of the observations.
        learned: The priors that have been read so far.
    """

    features: Mapping[int, FeatureMap]
    transitions: Mapping[int, Transitions]
    config: LinearConfig
    learned: dict[int, StagePrior] = field(default_factory=dict)

    def __getitem__(self, stage: int) -> StagePrior:
        features = self.features[stage]

        def append_blank_input(values: Tensor) -> Features:
            blank = values.new_zeros(len(values), features.skip or 0)
            return Features(features.appended(values, blank), features.actions)

        if stage not in self.learned:
            self.learned[stage] = learn_prior(
                features, self.transitions[stage], self.config, len(self), append_blank_input
            )
        return self.learned[stage]

    def __contains__(self, stage: object) -> bool:
        return stage in self.transitions

    def __iter__(self) -> Iterator[int]:
        return iter(self.transitions)

    def __len__(self) -> int:
        return len(self.transitions)
