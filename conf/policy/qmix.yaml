# DQN for a team, whose value a network mixes from its agents' values and the central state.
_target_: runner.algorithms.dqn.DQN
mixer: qmix
team_reward: true
