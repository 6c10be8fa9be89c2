# Greedily lowers the posterior variance over all candidate pairs.
_target_: mtrl.samplers.Variance
candidates: auto  # fresh states to choose from, unless there are finitely many; auto is 1000, or 128 to 2000 in an adaptive round
basis: null       # or choose from this basis, such as unbalanced
