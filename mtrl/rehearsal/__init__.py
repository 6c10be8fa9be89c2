"""The one rehearsal: a race of candidates on held-out sources, its forecast and its calibration."""
