# DQN for a team, whose value is the mean of its agents' values.
_target_: runner.algorithms.dqn.DQN
mixer: vdn
team_reward: true
