"""Validation between stretches of gradient steps: closed-form heads and the held-out loss."""

import copy
import math
from dataclasses import dataclass

from torch import Tensor

from mtrl.core import ranks
from mtrl.core.batches import Labels
from mtrl.core.errors import DivergenceError
from mtrl.core.features import FeatureMap, Features
from mtrl.fitters.heads import HeadSystem, cells_of
from mtrl.fitters.holdout import Split
from mtrl.linalg.groups import Groups
from mtrl.linalg.spectra import eigen, whitening

# δ: training's heads are scaled by λ / (λ + δ·mean λ) along a feature direction of variance λ.
_DAMPING = 0.1


@dataclass(frozen=True)
class Snapshot:
    """A network at one moment.

    Attributes:
        weights: Its state.
        outputs: Its outputs on all M pairs.
        heads: `[T·C, k, K]`, float32, to train it with.
        train: The mean squared error of its best heads on the training rows.
        held_out: The same on the held-out rows.
    """

    weights: dict[str, Tensor]
    outputs: Features
    heads: Tensor
    train: float
    held_out: float


class Validator:
    """Evaluates a changing network against fixed labels, which are sorted by head only once.

    Attributes:
        cells: `[M]`, the row of a snapshot's heads that belongs to each pair.
    """

    def __init__(self, features: FeatureMap, labels: Labels, split: Split) -> None:
        self._features = features
        self._labels = labels
        self._split = split
        sample = features(labels.pairs.observations[:1])
        self.cells = cells_of(sample, labels.pairs)
        self._shape = (labels.pairs.num_tasks, sample.num_blocks)
        self._train = split.train.nonzero()[:, 0]
        self._held = split.held_out.nonzero()[:, 0]
        self._groups = Groups(self.cells[self._train], math.prod(self._shape))
        self._held_groups = Groups(self.cells[self._held], math.prod(self._shape))
        self._roots = self._groups.pack(split.train[self._train, None].sqrt())
        self._targets = self._groups.pack(labels.values[self._train]) * self._roots
        self._energy = self._targets.square().sum((0, 1))

    def __call__(self) -> Snapshot:
        """Evaluate the module of `features` as it is now."""
        pairs = self._labels.pairs
        total = ranks.total(self._split.train.sum())
        outputs = self._features(pairs.observations)
        rows = outputs.chosen(pairs.actions)
        tiles = self._groups.pack(rows.index_select(0, self._train)).double().mul_(self._roots)
        gram, moments = (
            self._groups.outer(tiles, each).unflatten(0, self._shape)
            for each in (tiles, self._targets)
        )
        moment = ranks.total(gram.sum((0, 1))) / total
        if not math.isfinite(moment.sum()):
            raise DivergenceError("the features are no longer finite")
        mix = whitening(moment, 1e-2)
        system = HeadSystem(mix @ gram @ mix, len(self._train))
        heads = mix @ system.solve_shrunk(mix @ moments, self._energy)
        explained = (heads * (2 * moments - gram @ heads)).sum((0, 1, 2))
        train = float(ranks.total(self._energy - explained).clamp(min=0).mean() / total)

        # The exact heads lean on weak directions with huge weights, through which one step of the
        # network would wreck the fit. Training gets heads without those.
        values, vectors = eigen(moment)
        damp = vectors * (values / (values + _DAMPING * values.mean() + 1e-300)) @ vectors.T
        heads = heads.flatten(0, 1)
        return Snapshot(
            weights=copy.deepcopy(self._features.module.state_dict()),
            outputs=outputs,
            heads=(damp @ heads).float(),
            train=train,
            held_out=self._held_out(rows, heads),
        )

    def _held_out(self, rows: Tensor, heads: Tensor) -> float:
        weights = self._split.held_out[self._held]
        fitted = self._held_groups.times(self._held_groups.pack(rows[self._held]).double(), heads)
        squares = (fitted - self._labels.values[self._held]).square().mean(1)
        return float(ranks.total(weights @ squares) / ranks.total(weights.sum()))
