# @package _global_
# python -m runner experiment=tictactoe
# Self-play. Afterwards: python -m runner evaluate RUN eval.opponent=perfect
defaults:
  - override /env: pettingzoo
  - override /mapping: self_play

env:
  id: classic/tictactoe-v3
model:
  hidden: [128, 128]
  activation: relu
policy:
  entropy: [[0, 0.2], [2000000, 0.05]] # keeps it visiting the positions that bad play leads to
policies:
  perfect:
    script: runner.envs.tictactoe.perfect
train:
  total_steps: 2000000
eval:
  episodes: 4000 # 2,000 in each seat
  greedy: true
  opponent: random
