# Gymnasium: turn RGB images grey.
gym_grayscale:
  _target_: gymnasium.wrappers.GrayscaleObservation
  keep_dim: true  # keep a channel axis of size 1
