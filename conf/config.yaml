# The defaults of a bare `mtrl`. docs/configuration.md explains every group.
# A value under env.recommended is that family's default for one of the keys below.
defaults:
  - _self_
  - model: auto
  - sampler: variance                 # chooses the target's queries
  - sampler@source.sampler: uniform   # chooses the sources' queries: source.sampler=NAME
  - transfer: bayes
  - env: noisy_grid
  - fitter: alternating
  - representation: auto
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0             # decides the tasks, the queries and the training
device: auto        # auto, cpu, cuda, cuda:1, ...
baselines: ${oc.select:env.recommended.baselines,${oc.create:[scratch,zero_shot]}}  # and oracle; may be empty
label: null         # this run's name in reports
dry_run: false      # print the number of queries and stop
pretrained: null    # a run folder to take the features from
extend: null        # a finished run of the neural model to go on from, with more steps or sources
resume: null        # an interrupted run folder to finish
trust: false        # let pretrained, extend and resume import the code that the folder names
allow_edits: false  # let resume go on although your code has changed
study: null         # a preset's set of runs

source:
  tasks: ${oc.select:env.recommended.tasks,null}      # T; null is all but the targets; 0 needs baselines of only scratch or oracle
  samples: ${oc.select:env.recommended.samples,2000}  # N, the pairs of each task
  repeats: 1        # queries of each pair, or paper for (H − h + 1)²
  reuse: true       # one set of transitions serves every level
  aggregate: true   # without reuse, let the simulator total a pair's queries
  memory: 0.75      # if trainer.shared: GiB of observations to keep; further transitions are kept as features only
  logs: null        # logs or demonstrations of live sources, whose task column has their numbers or names
  columns: {}       # their columns, like env.columns of env=logged, as in +source.columns.reward=profit
  episode_end: null # terminal or cutoff, if they have no flags that say

target:
  tasks: ${oc.select:env.recommended.targets,10}      # held-out tasks, each solved on its own; 0 learns and stops
  limit: null       # the most calls to each target, for all purposes; defaults give way to it
  logs: null        # demonstrations on live targets, which they learn from first; read like source.logs
  journal: true     # record the answers, so that resume pays for none of them again

trainer:
  shared: ${source.reuse}                             # one representation for all levels
  sweeps: 3         # if shared: rounds of relabelling and fitting
  next_targets: 16  # if shared: extra labels from the next observation
  next_sweeps: null  # sweeps that use those; null is all
  ridge: auto       # if shared: the source heads' ridge, or auto to shrink them toward their mean
  clip: true        # keep each source V within the range of its labels
  caution: ${oc.select:env.recommended.caution,0.0}   # if shared: standard errors subtracted from the sources' Q

rehearsal:          # the real loop on sources that the prior has not seen; see docs/rehearsal.md
  tasks: auto       # how many are held out; auto is up to 10, and 0 gives no forecast and no bound
  episodes: auto    # rollouts of each policy on each of those

evaluation:
  episodes: ${oc.select:env.recommended.rollouts,100}  # rollouts of each policy, where there are no tables; 0 makes none
  source_tasks: 8   # how many source tasks are evaluated; of live ones, more where that is cheap
  alone: false      # also train each of those on its own data alone, to compare with joint training
  info: [success]   # keys of a live env's info to score: success at any step, and others at the last

hydra:
  output_subdir: null
  hydra_logging:    # what launchers and sweepers have to say, and nothing from other libraries
    root: {}
    handlers:
      console: {class: logging.StreamHandler, stream: "ext://sys.stdout"}
    loggers:
      hydra: {level: INFO, handlers: [console], propagate: false}
      hydra_plugins: {level: INFO, handlers: [console], propagate: false}
  job:
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  help:
    template: |
      mtrl learns shared features from cheap tasks, then solves a new task in few queries.

        mtrl [KEY=VALUE ...]               train, transfer and evaluate
        mtrl --multirun seed=0,1,2 ...     a sweep
        mtrl -cd DIR -cn NAME ...          take your own YAML files from DIR
        torchrun ... -m mtrl ...           one run over several processes
        mtrl inspect FILE ...              show how a log will be read
        mtrl report DIR ...                aggregate runs into tables and figures
        mtrl suggest RUN ...               choose the trials to run next
        mtrl collect ...                   write logged transitions
        mtrl predict RUN STATES ...        write a policy's actions for a file of states
        mtrl export RUN ...                write a policy as an ONNX model
        mtrl render RUN ...                write an episode of a policy as a GIF

      == Options: GROUP=OPTION ==

      $APP_CONFIG_GROUPS
      == Settings: KEY=VALUE; add --help to any command to see its own ==

      $CONFIG
