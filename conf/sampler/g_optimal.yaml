# Minimises the largest leverage.
_target_: mtrl.samplers.GOptimal
candidates: 1000  # fresh states to choose from, unless the simulator has finitely many
basis: null       # or choose from this basis, such as unbalanced
