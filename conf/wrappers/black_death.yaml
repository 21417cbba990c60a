# SuperSuit: agents that finish early stay until the end, and see zeros.
black_death:
  _target_: supersuit.black_death_v3
