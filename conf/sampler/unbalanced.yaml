# Section 7.4: a fixed basis of observations, most of which show the same hidden state.
_target_: mtrl.samplers.Basis
name: unbalanced  # the simulator's name for the basis
