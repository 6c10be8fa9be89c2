# @package _global_
# The paper's Figure 1: the gap against n, and how much of each coordinate B̂₅ keeps.
defaults:
  - paper
  - _self_

study:
  seeds: 10       # how many, counting up from seed
  workers: null   # processes; null is one for each core
  figure: figure1
  gap: 0.05       # the report gives the queries that reach this normalised gap
  variants:       # each one's overrides; features names the variant that it takes them from
    n1e5:
      label: "N = 10⁵"
      overrides: [source.samples=100000, "transfer.samples=[100,200,300,500,1000,2000,10000]", "baselines=[scratch]"]
    n1e6:
      label: "N = 10⁶"
      overrides: [source.samples=1000000, "transfer.samples=[100,200,300,500,1000,2000,10000]", "baselines=[]"]
