# The linear class, fitted jointly with the heads by alternating minimisation. Works when N < D.
_target_: mtrl.fitters.Alternating
iterations: 30    # the most turns
tolerance: 0.002  # stop when a turn lowers the held-out loss by less than this share
