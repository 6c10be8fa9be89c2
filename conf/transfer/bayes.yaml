# The few-query method: a design, reused transitions and a prior from the source tasks.
_target_: mtrl.methods.Bayes
queries: ${oc.select:env.recommended.queries,300}  # each target's whole budget, or a list of budgets
rounds: 1       # from the second round on, the sampler sees the answers so far
caution: ${oc.select:env.recommended.caution,0.0}  # standard errors subtracted from Q
impatience: ${oc.select:env.recommended.impatience,0.0}  # extra discount in planning, to break ties
tremble: ${oc.select:env.recommended.tremble,0.0}  # plan as if this share of actions were random
prior: true     # use the sources' prior; this and the next three are switches for ablations
outcomes: ${oc.select:env.recommended.outcomes,true}  # update the prior's reward and termination by the target's transitions
dynamics: true  # correct the prior's backups by the target's transitions
fallback: true  # drop a prior that misleads, and the features too if the raw input does better
