# A fully connected network.
defaults:
  - override /fitter@_global_.fitter: gradient

_target_: mtrl.representations.MLP
dim: auto           # d, or auto to choose it by held-out loss
hidden: [128, 128]  # widths of the hidden layers
activation: relu    # relu, silu or tanh
dropout: 0.0        # share of the inputs that training drops
blocks: auto        # one encoding for all actions; auto if A divides d
