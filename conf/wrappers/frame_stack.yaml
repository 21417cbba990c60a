# SuperSuit: show the latest observations together, along the last axis.
frame_stack:
  _target_: supersuit.frame_stack_v1
  stack_size: 4  # how many
