# Bumps around landmarks among the observations, for those of a few numbers. Nothing is trained.
defaults:
  - override /fitter@_global_.fitter: frozen

_target_: mtrl.representations.Radial
dim: auto      # d is the landmarks times the actions
landmarks: 64  # placed by k-means
width: 1.25    # of a bump, in distances between neighbouring landmarks
