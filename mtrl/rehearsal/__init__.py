"""Runs the real loop on source tasks that the prior has not seen."""
