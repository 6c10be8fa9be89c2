# Fresh states from the simulator, with uniform actions.
_target_: mtrl.samplers.Uniform
