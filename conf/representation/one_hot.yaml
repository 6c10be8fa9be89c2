# One feature for each distinct observation, of which there may be 2,048. Nothing is trained.
defaults:
  - override /fitter@_global_.fitter: frozen

_target_: mtrl.representations.OneHot
dim: auto  # d is the distinct observations times the actions
