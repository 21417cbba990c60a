# SuperSuit: widen all agents' action spaces to the largest, so that they can share a policy.
pad_actions:
  _target_: supersuit.pad_action_space_v0
