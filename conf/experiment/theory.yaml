# @package _global_
# Theorem 1 on random linear MDPs: each panel varies one quantity of experiment=theory_base.
defaults:
  - theory_base
  - _self_

study:
  seeds: 10       # how many, counting up from seed
  workers: null   # processes; null is one for each core
  figure: theory
  gap: 0.01       # the report gives the queries that reach this normalised gap
  variants:       # each one's overrides; features names the variant that it takes them from
    samples: {overrides: ["transfer.samples=[20,50,200,1000,5000]"]}
    source_samples_1000: {overrides: [source.samples=1000, transfer.samples=1000000000]}
    source_samples_3000: {overrides: [source.samples=3000, transfer.samples=1000000000]}
    source_samples_10000: {overrides: [source.samples=10000, transfer.samples=1000000000]}
    source_samples_30000: {overrides: [source.samples=30000, transfer.samples=1000000000]}
    source_samples_100000: {overrides: [source.samples=100000, transfer.samples=1000000000]}
    source_tasks_10: {overrides: [source.tasks=10, source.samples=3000, transfer.samples=1000000000]}
    source_tasks_30: {overrides: [source.tasks=30, source.samples=3000, transfer.samples=1000000000]}
    source_tasks_100: {overrides: [source.tasks=100, source.samples=3000, transfer.samples=1000000000]}
    source_tasks_300: {overrides: [source.tasks=300, source.samples=3000, transfer.samples=1000000000]}
    kappa_1: {features: samples, overrides: [sampler=unbalanced, env.imbalance=1, transfer.samples=1000]}
    kappa_2: {features: samples, overrides: [sampler=unbalanced, env.imbalance=2, transfer.samples=1000]}
    kappa_5: {features: samples, overrides: [sampler=unbalanced, env.imbalance=5, transfer.samples=1000]}
    kappa_10: {features: samples, overrides: [sampler=unbalanced, env.imbalance=10, transfer.samples=1000]}
    dim_3: {overrides: [env.dim=3, transfer.samples=1000]}
    dim_5: {overrides: [env.dim=5, transfer.samples=1000]}
    dim_10: {overrides: [env.dim=10, transfer.samples=1000]}
    dim_20: {overrides: [env.dim=20, transfer.samples=1000]}
    input_dim_40: {overrides: [env.input_dim=40, transfer.samples=1000, "baselines=[scratch]"]}
    input_dim_100: {overrides: [env.input_dim=100, transfer.samples=1000, "baselines=[scratch]"]}
    input_dim_200: {overrides: [env.input_dim=200, transfer.samples=1000, "baselines=[scratch]"]}
    input_dim_400: {overrides: [env.input_dim=400, transfer.samples=1000, "baselines=[scratch]"]}
