# SAC whose critics see the whole env, and all agents' actions.
_target_: runner.algorithms.sac.SAC
critic: central
