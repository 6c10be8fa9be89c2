# Algorithm 2 made affordable: one query of each pair, reused at every level.
_target_: mtrl.methods.Ridge
samples: 1000    # n, the pairs, or a list of budgets
ridge: 0.01      # λ, on the summed loss
repeats: 1       # queries of each pair
reuse: true      # one set of transitions serves every level
aggregate: true  # without reuse, let the simulator total a pair's queries
clip: true       # keep each V within the range of its labels
caution: ${oc.select:env.recommended.caution,0.0}  # standard errors subtracted from Q
