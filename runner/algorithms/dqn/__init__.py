"""Double deep Q-learning. Stored runs name it by this path."""

from runner.algorithms.dqn.dqn import DQN

__all__ = ["DQN"]
