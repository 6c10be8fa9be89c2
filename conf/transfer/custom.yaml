# Your own method. Pass its arguments with a plus, such as +transfer.strength=0.5.
_target_: ???  # its class, such as my_method.Mine for my_method.py in the working directory
queries: ${oc.select:env.recommended.queries,300}  # each target's budget, or a list of budgets
