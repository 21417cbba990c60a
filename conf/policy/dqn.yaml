# Double Q-learning, for one discrete choice. runner/algorithms/dqn/dqn.py has its settings.
_target_: runner.algorithms.dqn.DQN
