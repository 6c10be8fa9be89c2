"""Regression labels for a level, from fresh, aggregated, reused or logged transitions."""

from mtrl.access.generative import Tasks
from mtrl.data.reused import Reused
from mtrl.data.schedule import Schedule

__all__ = ["Reused", "Schedule", "Tasks"]
