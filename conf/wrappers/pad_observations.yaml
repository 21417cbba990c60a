# SuperSuit: pad all agents' observations to the largest, so that they can share a policy.
pad_observations:
  _target_: supersuit.pad_observations_v0
