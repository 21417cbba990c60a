# @package _global_
# The job queue with its waiting jobs as a list, from which the action picks one (Gymnasium).

env:
  _target_: runner.envs.job_queue.JobQueue
  jobs: 50  # served in an episode, one a step
  arrival_rate: 0.7  # jobs in a unit of time; a job takes 1 to 9 units
  patience: 12.0  # time after which a waiting job leaves
  slots: 15  # a job that finds this many waiting is turned away

adapter:
  pick: jobs
