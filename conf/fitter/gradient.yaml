# Any module, trained jointly with the heads. One fit is one level, or one sweep if shared.
_target_: mtrl.fitters.Gradient
steps: 1500              # the most optimiser steps in one fit
epochs: 100              # the most passes over the data in one fit
batch_size: 256          # rows in one step
optimizer:
  name: AdamW            # a class in torch.optim; add its other arguments with a plus
  lr: 0.003              # the learning rate at the start of each fit
  weight_decay: 0.01     # passed to the optimiser
schedule: cosine         # cosine, linear or constant
holdout: 0.1             # share of the rows that judge the fit
checks: 5                # held-out checks in one fit; the best weights are kept
patience: 4              # stop after this many checks without progress
closed_form_heads: true  # solve for the heads at each check; false trains them by gradient
loss:
  _target_: mtrl.fitters.SquaredError  # or your own nn.Module
