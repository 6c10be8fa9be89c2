"""Regression labels for a level, from fresh, aggregated, reused or logged transitions."""

from mtrl.data.reused import Reused
from mtrl.data.schedule import Schedule
from mtrl.data.tasks import Tasks

__all__ = ["Reused", "Schedule", "Tasks"]
