# @package _global_
# python -m runner experiment=spread
# Three agents cover three landmarks. Needs: pip install mpe2
defaults:
  - override /env: pettingzoo
  - override /mapping: shared
  - override /policy: mappo

env:
  id: mpe/simple_spread-v4
model:
  hidden: [192, 192]
policy:
  lr: 0.0007
  epochs: 5
  minibatches: 12
  team_reward: true
  critic_lr_factor: 1
  gamma: 0.85
  lam: 0.1 # long returns mostly hold the other agents' noise
train:
  total_steps: 1000000
  batch_size: 1024
eval:
  episodes: 500
