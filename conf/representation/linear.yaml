# Section 5's class: an orthonormal matrix B.
_target_: mtrl.representations.Linear
dim: auto                                         # d, or auto to choose it by held-out loss
blocks: ${oc.select:env.recommended.blocks,auto}  # one matrix for all actions; auto if A divides d
