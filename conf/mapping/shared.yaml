# One policy, named shared, for all agents.
kind: shared
