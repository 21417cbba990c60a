# Any env: pad a list that varies in length, and let the action choose one of its rows.
pad:
  _target_: runner.wrappers.pad_and_mask
  key: ???  # the observation's entry that holds the list
  size: ???  # the most rows that it can have
