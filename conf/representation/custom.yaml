# Your own nn.Module. Pass further arguments with a plus, such as +representation.width=64.
defaults:
  - override /fitter@_global_.fitter: gradient

_target_: ???  # its class, such as my_net.Net for my_net.py in the working directory
dim: 32        # passed if the constructor names dim; auto also trims the output by held-out loss
