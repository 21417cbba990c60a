"""Playing policies without learning: evaluations, `runner.load` and `replay`."""
