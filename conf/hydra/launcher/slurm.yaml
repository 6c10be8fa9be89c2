# mtrl --multirun hydra/launcher=slurm hydra.launcher.partition=NAME seed=0,1,2
# A job that is pre-empted or out of time is queued again, finds its own folder and resumes.
defaults:
  - submitit_slurm

partition: null        # the cluster's default
timeout_min: 60        # for each attempt
max_num_timeout: 20    # further attempts after running out of time; pre-emptions do not count
signal_delay_s: 60     # how long before the time limit the job is queued again
cpus_per_task: 2
mem_gb: 4
gpus_per_node: null    # with a GPU, device=auto uses it
array_parallelism: 64  # jobs that run at once
additional_parameters:
  requeue: true        # whatever the cluster's default is
