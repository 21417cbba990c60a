# Gymnasium: add the step count to the observation. The env needs a time limit.
time_aware:
  _target_: gymnasium.wrappers.TimeAwareObservation
