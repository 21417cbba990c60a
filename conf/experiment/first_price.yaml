# @package _global_
# python -m runner experiment=first_price
# Two bidders with private values. In equilibrium each bids half of its value.
env:
  bidders: 2
  units: 1
  private_values: true
policy:
  entropy: 0
train:
  total_steps: 2000000
  batch_size: 8192
eval:
  episodes: 500
  greedy: true
objective: eval/env/squared_gap
