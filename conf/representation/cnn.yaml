# A convolutional network, for images.
defaults:
  - override /fitter@_global_.fitter: gradient

_target_: mtrl.representations.CNN
dim: auto            # d, or auto to choose it by held-out loss
channels: [32, 32]   # widths of the convolutions, each of stride 2
hidden: [128]        # widths of the layers after them
dropout: 0.0         # share of the convolutions' outputs that training drops
blocks: auto         # one encoding for all actions; auto if A divides d
find_channels: true  # take [H, W, C] images as well as [C, H, W]
