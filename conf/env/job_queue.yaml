# @package _global_
# An overloaded server chooses among up to 15 waiting jobs (Gymnasium, through pad_and_mask).

env:
  _target_: runner.envs.job_queue.JobQueue
  jobs: 50  # served in an episode, one a step
  arrival_rate: 0.7  # jobs in a unit of time; a job takes 1 to 9 units
  patience: 12.0  # time after which a waiting job leaves

wrappers:
  pad:
    _target_: runner.wrappers.pad_and_mask
    key: jobs
    size: 15
