# @package _global_
# python -m runner experiment=cartpole
# Gymnasium's CartPole. docs/measurements.md has the figures of every preset.
defaults:
  - override /env: gymnasium

env:
  id: CartPole-v1
train:
  total_steps: 500000
eval:
  episodes: 500
