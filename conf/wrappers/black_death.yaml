# For PettingZoo envs: agents that finish early stay until the end, and see zeros.
black_death:
  _target_: runner.wrappers.black_death
