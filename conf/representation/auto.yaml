# A rehearsal chooses the class and d. Name a class to set its keys, or a fitter's.
defaults:
  - linear
