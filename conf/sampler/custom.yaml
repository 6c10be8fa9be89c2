# Your own sampler. Pass its arguments with a plus, such as +sampler.candidates=500.
_target_: ???  # its class, such as my_sampler.Farthest for my_sampler.py in the working directory
