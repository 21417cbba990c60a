# Gymnasium: cut long episodes.
time_limit:
  _target_: gymnasium.wrappers.TimeLimit
  max_episode_steps: 1000  # the episode is truncated after this many steps
