# A rehearsal chooses the class and d. Setting one of these keys, or a fitter's, chooses linear.
defaults:
  - linear
