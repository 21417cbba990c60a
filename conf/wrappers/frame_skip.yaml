# SuperSuit: repeat each action, and add up the rewards.
frame_skip:
  _target_: supersuit.frame_skip_v0
  num_frames: 4  # steps for each action
