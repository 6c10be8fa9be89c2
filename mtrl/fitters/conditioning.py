"""Puts learned features into the form in which their κ means something."""

from dataclasses import replace

from torch import Tensor

from mtrl.core.errors import InputError
from mtrl.core.features import FeatureMap
from mtrl.fitters.heads import moment_of
from mtrl.linalg.spectra import whitening
from mtrl.representations.linear import Linear

# Whitening leaves directions below this share of the mean variance small, as they are mostly noise.
_DAMPING = 1e-3


def linear_module(features: FeatureMap, fitter: str) -> Linear:
    """The module of `features`, for a fitter that only works on the linear class."""
    if not isinstance(features.module, Linear):
        raise InputError(
            f"fitter={fitter} needs representation=linear, but the representation is "
            f"{type(features.module).__name__}. Use fitter=gradient or fitter=frozen."
        )
    return features.module


def normalize_features(
    features: FeatureMap, outputs: Tensor, mix: Tensor | None = None
) -> FeatureMap:
    """The map with the same span: orthonormal for the linear class, else whitened.

    Args:
        features: A map without a mix.
        outputs: Its outputs `[M, k]` on the data.
        mix: `[k, r]`, to keep only these directions.
    """
    module = features.module
    if isinstance(module, Linear):
        basis = module.basis.detach() if mix is None else module.basis.detach().double() @ mix
        return replace(features, module=Linear.from_basis(basis, module.inputs.intercept))
    moment = moment_of(outputs)
    if mix is None:
        return replace(features, mix=whitening(moment, _DAMPING).float())
    return replace(features, mix=(mix @ whitening(mix.T @ moment @ mix, _DAMPING)).float())
