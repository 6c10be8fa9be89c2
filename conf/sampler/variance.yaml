# Greedily lowers the posterior variance over all candidate pairs.
_target_: mtrl.samplers.Variance
candidates: 1000  # fresh states to choose from, unless the simulator has finitely many
basis: null       # or choose from this basis, such as unbalanced
