# The few-query method: one belief, with a prior from the sources, chooses queries and is planned on.
_target_: mtrl.methods.Bayes
queries: ${oc.select:env.recommended.queries,300}  # each target's whole budget, or a list of budgets
tolerance: null # stop each target once its gap_bound is at most this; queries is then the cap
directed: auto  # ask where good policies go; auto leaves that to the rehearsal
rounds: auto    # auto adapts each round to the answers so far; a number splits the budget evenly
caution: ${oc.select:env.recommended.caution,0.0}  # standard errors subtracted from Q
impatience: ${oc.select:env.recommended.impatience,0.0}  # extra discount in planning, to break ties
prior: true     # use the sources' prior; this and the next three are switches for ablations
outcomes: true  # update the prior's reward and termination by the target's transitions
dynamics: true  # update the prior's next state by the target's transitions
fallback: true  # include the mixture components that ignore the sources, and residuals in the raw input
