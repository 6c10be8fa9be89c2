"""The former home of `Tasks`."""

from mtrl.access.generative import Tasks

__all__ = ["Tasks"]
