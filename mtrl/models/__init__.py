"""The three models. Each has a prior, a belief and a planner, and none imports another."""

from mtrl.core.belief import ActingBelief, Assessment, Regret, TaskBelief
from mtrl.core.codec import Codec
from mtrl.core.config import ModelConfig
from mtrl.core.experience import Experience
from mtrl.models.base import FeatureModel, Model
from mtrl.models.linear.model import LinearModel
from mtrl.models.neural.model import NeuralModel
from mtrl.models.prior import Learner, Prior
from mtrl.models.tabular.model import TabularModel

__all__ = [
    "ActingBelief",
    "Assessment",
    "Codec",
    "Experience",
    "FeatureModel",
    "Learner",
    "LinearModel",
    "Model",
    "ModelConfig",
    "NeuralModel",
    "Prior",
    "Regret",
    "TabularModel",
    "TaskBelief",
]
