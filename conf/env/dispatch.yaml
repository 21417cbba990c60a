# @package _global_
# Trains from both ends of a line share a stretch of single track (RLlib's convention).
defaults:
  - override /mapping: by_prefix

env:
  _target_: runner.envs.dispatch.Dispatch
  passenger_trains: 4  # in an episode; they take one step for a block
  freight_trains: 3  # these take two
  headway: 5.0  # mean steps between two trains reaching the line
  max_steps: 100  # the episode is cut here if trains remain
  passenger_delay_cost: 0.1  # for each step that a passenger train stands still; arriving earns 1
  freight_delay_cost: 0.05  # the same for a freight train
  deadlock_cost: 2.0  # for each train on the single track when two meet there
