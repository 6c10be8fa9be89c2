# Continuous actions get the neural model. With discrete ones, targets that are queried or logged get
# the linear model, and those that are played the tabular one if their states recur, or else the
# neural one. Name a model to set its keys.
name: auto
