# @package _global_
# Machines take turns to pick jobs, and all pay for lateness (RLlib's convention).
defaults:
  - override /mapping: shared

env:
  _target_: runner.envs.job_shop.JobShop
  machines: 4  # a job visits three of them, in an order of its own
  jobs: 24  # in an episode
  setup: 0.5  # hours, before a job of another family; a step of a job takes 0.2 to 1.8
  slack: 2.0  # a job is due after about so many times its own hours

adapter:
  pick: queue
