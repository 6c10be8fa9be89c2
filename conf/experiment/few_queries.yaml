# @package _global_
# The gap against all of a target's queries: the paper's method, ours, baselines and ablations.
study:
  seeds: 10       # how many, counting up from seed
  workers: null   # processes; null is one for each core
  figure: few_queries
  gap: 0.01       # the report gives the queries that reach this normalised gap
  variants:       # each one's overrides; features names the variant that it takes them from
    bayes:
      label: "bayes"
      overrides: [rehearsal.tasks=0, target.tasks=20, "transfer.queries=[20,40,100,150,200,300,1200]", "baselines=[scratch,oracle,zero_shot]"]
    paper:
      label: "paper"
      overrides: [target.tasks=20, experiment=paper, source.samples=1000000, "transfer.samples=[30,100,300,1000]", "baselines=[]"]
    no_design:
      label: "no design"
      features: bayes
      overrides: [target.tasks=20, "transfer.queries=[20,40,100]", sampler=uniform, "baselines=[]"]
    no_outcomes:
      label: "no outcome update"
      features: bayes
      overrides: [target.tasks=20, "transfer.queries=[20,40,100]", transfer.outcomes=false, "baselines=[]"]
    no_dynamics:
      label: "no dynamics update"
      features: bayes
      overrides: [target.tasks=20, "transfer.queries=[20,40,100]", transfer.dynamics=false, "baselines=[]"]
    no_prior:
      label: "no prior"
      features: bayes
      overrides: [target.tasks=20, "transfer.queries=[20,40,100]", transfer.prior=false, "baselines=[]"]
    no_reuse:
      label: "no prior, no reuse"
      features: bayes
      overrides: [target.tasks=20, transfer=paper, transfer.repeats=1, "transfer.samples=[20,40,100,300]", "baselines=[]"]
