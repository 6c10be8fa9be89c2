# Section 5: a regression for each task, then an SVD of the solutions.
_target_: mtrl.fitters.SVD
ridge: 0.01  # λ of each task's regression, on the summed loss
