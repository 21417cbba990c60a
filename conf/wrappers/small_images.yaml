# SuperSuit: turn RGB images grey, then shrink them.
color_reduction:
  _target_: supersuit.color_reduction_v0
  mode: full  # or R, G or B: keep that channel alone, which is faster
resize:
  _target_: supersuit.resize_v1
  x_size: 84  # width in pixels
  y_size: 84  # height in pixels
