# The critic also sees the env's state(), or else the latest observations of all agents.
critic: central
