# Each agent's critic sees that agent's observation. # runner/algorithms/ppo/settings.py has PPO's settings.
critic: local
