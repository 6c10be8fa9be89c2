# Transitions from files, with no simulator. See docs/logged-data.md.
source: null            # the old tasks' file, folder, pattern or list of files; leave it out with pretrained=
target: null            # the new tasks' file; without it, the run ends with the zero-shot policy
target_tasks: null      # a list of the new tasks, among those of env.target or else of env.source
horizon: null           # H; required, except that pretrained= brings its own
discount: null          # γ; null is 1, or that of pretrained=
columns:                # your own column names, where they differ from the defaults
  task: null
  action: null          # a list of columns means continuous actions
  reward: null
  terminated: null
  truncated: null
  episode: null
  level: null
  time: null            # orders the rows of an episode: a number, or a date and time
  propensity: null      # the probability with which the logged action was taken
  legal: null           # a list of flags that say which actions were allowed
  descriptor: null      # a list of numbers that you know about each task
  ignore: null          # a list of columns that are not what their names suggest
  obs: null             # a list of the observation's columns
  next_obs: null        # a list of the next observation's columns, in the same order
  categorical: null     # a list of those in obs that hold categories
missing: null           # codes for a missing value, such as [-999]; [] says that there are none
num_actions: null       # a count or a list of names, if the data lacks some actions
action_bounds: null     # [low, high] of continuous actions; by default, their range in env.source
episode_end: null       # terminal or cutoff, if the file has no flags that say
unconfounded: false     # your word that the logged actions depended on the logged observations alone
level_dependent: false  # each row holds only at the level in its level column

recommended:            # this family's defaults for keys outside env
  caution: 1.0          # trainer.caution and transfer.caution
  impatience: 0.01      # transfer.impatience
