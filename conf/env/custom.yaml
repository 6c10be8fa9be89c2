# Your own simulator; its last target.tasks tasks are the targets. See docs/simulators.md.
# Pass other arguments of its constructor with a plus, such as +env.workers=2.
_target_: ???  # its class, such as my_sim.Family for my_sim.py in the working directory
horizon: ???   # H
discount: 1.0  # γ
describe: null  # a function from a task's number to the numbers that you know about it

recommended:   # this family's defaults for keys outside env
  targets: 1   # target.tasks
