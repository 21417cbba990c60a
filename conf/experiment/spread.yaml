# @package _global_
# python -m runner experiment=spread
# Three agents cover three landmarks. Needs: pip install mpe2
defaults:
  - override /env: pettingzoo
  - override /mapping: shared

env:
  id: mpe/simple_spread-v4
policy:
  gamma: 0.85 # rewards are dense, and come at once
  entropy: 0
train:
  total_steps: 1000000
eval:
  episodes: 500
