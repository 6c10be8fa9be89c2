# Continuous actions get the neural model. With discrete ones, targets that are queried or logged get
# the linear model, and those that are played get the tabular one. Name a model to set its keys.
name: auto
