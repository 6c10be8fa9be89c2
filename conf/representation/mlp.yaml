# A fully connected network.
defaults:
  - override /fitter@_global_.fitter: gradient

_target_: mtrl.representations.MLP
dim: ${oc.select:env.recommended.network_dim,auto}  # d, or auto to choose it by held-out loss
hidden: ${oc.select:env.recommended.hidden,${oc.create:[128,128]}}  # widths of the hidden layers
activation: relu                                    # relu, silu or tanh
dropout: ${oc.select:env.recommended.dropout,0.0}   # share of the inputs that training drops
blocks: ${oc.select:env.recommended.blocks,auto}    # one encoding for all actions; auto if A divides d
