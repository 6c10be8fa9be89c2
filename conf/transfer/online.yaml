# Learn while acting, through episodes alone. See docs/online.md.
_target_: mtrl.methods.Online
episodes: ${oc.select:env.recommended.episodes,10}  # on each target, or a list of budgets
tolerance: null   # stop each target once its gap_bound is at most this; episodes is then the cap
goal: null        # the mean return that is good enough; stop each target once its own episodes prove it
optimism: auto    # standard deviations that a plan adds to each step; auto is the rehearsal's choice,
                  # or model.optimism under the neural model, where it weighs the value of a guess
impatience: auto  # while exploring, each step ahead counts less by this share; auto as above; the table only
handover: auto    # the episodes that env.controller plays before the agent acts; auto follows the rehearsal
prior: true       # use the sources; false is the scratch baseline
