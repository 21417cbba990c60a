# Soft actor-critic, for real actions. It has DQN's settings, and those in runner/algorithms/sac/sac.py.
_target_: runner.algorithms.sac.SAC
