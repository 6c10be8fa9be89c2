"""Value gaps and representation diagnostics. This is the only reader of hidden truth."""

from mtrl.evaluation.coverage import Coverage, coverage
from mtrl.evaluation.evaluators import evaluate
from mtrl.evaluation.score import Score
from mtrl.evaluation.theory import Diagnosis, bound_terms, broken_conditions, diagnose
from mtrl.linalg.spectra import divergence, principal_angles, subspace_distance

__all__ = [
    "Coverage",
    "Diagnosis",
    "Score",
    "bound_terms",
    "broken_conditions",
    "coverage",
    "diagnose",
    "divergence",
    "evaluate",
    "principal_angles",
    "subspace_distance",
]
