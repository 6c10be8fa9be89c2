"""Plain modules from observations to features."""
