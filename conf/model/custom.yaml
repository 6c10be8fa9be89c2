# Your own model. Pass its hyperparameters with a plus, such as +model.temperature=0.5.
name: custom
_target_: ???  # its class, such as my_model.Mine for my_model.py in the working directory
