"""The kinds that the neural model stores. See docs/runs.md to change one."""

from mtrl.core.codec import Codec
from mtrl.models.neural.actor_critic import ActorCritic
from mtrl.models.neural.collection import Collected
from mtrl.models.neural.network import Network
from mtrl.models.neural.planner import Control, Controller
from mtrl.models.neural.posterior import VectorPrior
from mtrl.models.neural.rounds import Round
from mtrl.models.neural.world_model import Units, WorldModel

CODECS: dict[str, Codec] = {
    "Collected": Codec(Collected, "rows blind"),
    "Control": Codec(Control, "model prior pilot depth"),
    "Controller": Codec(Controller, "control vector left"),
    "Model": Codec(WorldModel, "units features arrivals move_heads payoff_heads"),
    "Network": Codec(Network, "weights biases normalised"),
    "Pilot": Codec(ActorCritic, "actor critic discount temperature"),
    "Round": Codec(Round, "step steps control collected figures rehearsal"),
    "TaskPrior": Codec(VectorPrior, "vectors nearby noise varies worst coding"),
    "Units": Codec(Units, "box observations changes rewards limits"),
}
