# @package _global_
# python -m runner experiment=second_price
# Three bidders with private values. Bidding one's value is a dominant strategy.
defaults:
  - override /mapping: shared

env:
  bidders: 3
  units: 1
  private_values: true
  pricing: uniform
policy:
  entropy: 0
train:
  total_steps: 2000000
  batch_size: 8192
eval:
  episodes: 500
  greedy: true
objective: eval/env/squared_gap
