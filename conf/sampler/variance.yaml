# Greedily lowers the posterior variance over all candidate pairs.
_target_: mtrl.samplers.Variance
candidates: 128   # the least fresh states that a round chooses from, unless the simulator has finitely many
basis: null       # or choose from this basis, such as unbalanced
