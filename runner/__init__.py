"""Multi-agent reinforcement learning for your own env."""
