# Each agent's critic sees that agent's observation. runner/algorithms/ppo/settings.py has the rest.
_target_: runner.PPO
