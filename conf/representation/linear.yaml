# Section 5's class: an orthonormal matrix B.
_target_: mtrl.representations.Linear
dim: auto     # d, or auto to choose it by held-out loss
blocks: auto  # one matrix for all actions; auto if A divides d
