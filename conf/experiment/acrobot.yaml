# @package _global_
# python -m runner experiment=acrobot
# Gymnasium's Acrobot.
defaults:
  - override /env: gymnasium

env:
  id: Acrobot-v1
train:
  total_steps: 500000
eval:
  episodes: 500
