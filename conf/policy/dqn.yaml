# Double Q-learning, for discrete actions. runner/algorithms/offpolicy/algorithm.py has its settings.
_target_: runner.algorithms.dqn.DQN
