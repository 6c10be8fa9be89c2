"""The kinds that the linear model stores. See docs/runs.md to change one."""

from mtrl.core.codec import Codec
from mtrl.models.linear.lazy import LazyPriors
from mtrl.models.linear.pool import TransitionPool
from mtrl.models.linear.prior import GroupPrior, StagePrior

CODECS: dict[str, Codec] = {
    "LazyPriors": Codec(LazyPriors, "features transitions config learned"),
    "Pool": Codec(
        TransitionPool,
        "states origins actions destinations counts misfit:residuals tilt:weight_slopes legal",
    ),
    "Prior": Codec(
        StagePrior,
        "features basis shared_basis units rewards probes views:groups pool config vectors",
    ),
    "ViewPrior": Codec(
        GroupPrior,
        "mean loadings mixing noise scatter:noise_weights own:block_variance "
        "shared:shared_variance power:tempering",
    ),
}
