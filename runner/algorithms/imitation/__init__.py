"""`policy.imitate`: an algorithm that copies a script, and then hands over to PPO."""
