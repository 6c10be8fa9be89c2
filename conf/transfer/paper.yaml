# Algorithm 2 to the letter.
_target_: mtrl.methods.Ridge
samples: 300     # n, the pairs at each level, or a list of budgets
ridge: 0.01      # λ, on the summed loss
repeats: paper   # queries of each pair: paper is (H − h + 1)²
reuse: false     # one set of transitions serves every level
aggregate: true  # without reuse, let the simulator total a pair's queries
clip: false      # keep each V within the range of its labels
caution: 0.0     # standard errors subtracted from Q
