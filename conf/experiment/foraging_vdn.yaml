# @package _global_
# python -m runner experiment=foraging_vdn
# Two foragers and three items. Needs: pip install lbforaging
defaults:
  - override /env: gymnasium
  - override /mapping: shared
  - override /policy: vdn

env:
  id: lbforaging:Foraging-8x8-2p-3f-v3
policy:
  gamma: 0.9
  weight_decay: 0.05
model:
  hidden: [128, 128]
train:
  total_steps: 500000
eval:
  episodes: 500
