# The check chooses the learner, and the plan says why. docs/policies.md has the rules.
_target_: runner.algorithms.automatic.Automatic
