# @package _global_
# python -m runner experiment=foraging
# Two foragers who must lift each item together. Needs: pip install lbforaging
defaults:
  - override /env: gymnasium
  - override /mapping: shared
  - override /policy: mappo

env:
  id: lbforaging:Foraging-8x8-2p-2f-coop-v3
policy:
  team_reward: true
train:
  total_steps: 1000000
eval:
  episodes: 500
