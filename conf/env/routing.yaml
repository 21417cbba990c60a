# @package _global_
# A truck on a road network with jams, which picks the next town among a graph's nodes (Gymnasium).

env:
  _target_: runner.envs.routing.Routing
  towns: 20
  jams: 0.35  # the share of roads that take six times as long
  pad: null  # a number gives a table of towns and a matrix of times, with so many rows, instead

adapter:
  pick: roads
