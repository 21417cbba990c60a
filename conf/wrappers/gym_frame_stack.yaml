# Gymnasium: show the latest observations together, along a new first axis.
gym_frame_stack:
  _target_: gymnasium.wrappers.FrameStackObservation
  stack_size: 4  # how many
