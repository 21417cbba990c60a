# SuperSuit: repeat each action, and add up the rewards.
# A PettingZoo parallel env must have its NumPy generator in an `np_random` attribute.
frame_skip:
  _target_: supersuit.frame_skip_v0
  num_frames: 4  # steps for each action
