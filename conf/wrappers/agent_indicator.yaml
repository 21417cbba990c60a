# SuperSuit: add to each observation whose it is.
agent_indicator:
  _target_: supersuit.agent_indicator_v0
  type_only: false  # true: only the agent's kind, from ids such as kind_0
