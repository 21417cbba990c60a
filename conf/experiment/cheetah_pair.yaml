# @package _global_
# python -m runner experiment=cheetah_pair
# HalfCheetah with an agent for each leg. Needs: pip install gymnasium-robotics
defaults:
  - override /env: custom
  - override /policy: masac

env:
  _target_: gymnasium_robotics.mamujoco_v1.parallel_env
  scenario: HalfCheetah
  agent_conf: 2x3
  agent_obsk: 1
model:
  hidden: [128, 128]
policy:
  lr: 0.002
  minibatch: 256
  train_every: 4
  weight_decay: 0.03
train:
  total_steps: 250000
eval:
  episodes: 5
