# Section 7.4: a fixed basis of observations that takes the hidden states in rotation.
_target_: mtrl.samplers.Basis
name: balanced  # the simulator's name for the basis
