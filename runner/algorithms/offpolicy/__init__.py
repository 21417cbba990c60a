"""What DQN and SAC share: the replay buffer, the units of values, and the loop of updates."""
