"""The kinds that the linear model stores. See docs/runs.md to change one."""

from mtrl.core.codec import Codec
from mtrl.models.linear.pool import Pool
from mtrl.models.linear.prior import StagePrior, ViewPrior

CODECS: dict[str, Codec] = {
    "Pool": Codec(Pool, "states origins actions destinations counts misfit tilt legal"),
    "Prior": Codec(StagePrior, "features basis shared_basis units rewards probes views pool"),
    "ViewPrior": Codec(ViewPrior, "mean loadings mixing noise scatter own shared power"),
}
