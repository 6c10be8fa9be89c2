# @package _global_
# The paper's Figure 2: the true B on the balanced and the unbalanced basis.
defaults:
  - paper
  - _self_

study:
  seeds: 10       # how many, counting up from seed
  workers: null   # processes; null is one for each core
  figure: figure2
  gap: 0.05       # the report gives the queries that reach this normalised gap
  variants:       # each one's overrides; features names the variant that it takes them from
    balanced:
      label: "balanced"
      overrides: [source.tasks=0, sampler=balanced, "transfer.samples=[100,200,300,500,1000,2000,10000]", "baselines=[oracle]"]
    unbalanced:
      label: "unbalanced"
      overrides: [source.tasks=0, sampler=unbalanced, "transfer.samples=[100,200,300,500,1000,2000,10000]", "baselines=[oracle]"]
