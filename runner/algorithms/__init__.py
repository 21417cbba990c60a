"""GAE and PPO: arrays in, better weights out."""
