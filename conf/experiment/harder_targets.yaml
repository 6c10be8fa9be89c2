# @package _global_
# The few-query method on grid targets that the sources do not prepare it for.
study:
  seeds: 10       # how many, counting up from seed
  workers: null   # processes; null is one for each core
  figure: null    # the report's own curves
  gap: 0.05       # the report gives the queries that reach this normalised gap
  variants:       # each one's overrides; features names the variant that it takes them from
    slippery:
      label: "p = 0.3"
      overrides: [rehearsal.tasks=0, target.tasks=20, env.target_deviation=0.3, transfer.queries=100, "baselines=[scratch]"]
    permuted:
      label: "cells permuted"
      features: slippery
      overrides: [target.tasks=20, env.permute_target=true, "transfer.queries=[100,300,1000,10000]", "baselines=[scratch]"]
    unseen:
      label: "unseen destination"
      overrides: [rehearsal.tasks=0, target.tasks=20, env.unseen_destinations=2, transfer.queries=100, "baselines=[scratch]"]
